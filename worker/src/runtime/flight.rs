//! Request coalescing: one job for all tasks that want the same result at the same time.

use std::{
    cell::{OnceCell, RefCell},
    hash::Hash,
    rc::Rc,
};

use foldhash::HashMap;

use super::{Event, JobError, spawn};

/// The jobs in flight, by key. The owner must bound their number.
pub struct SingleFlight<K, T>(Rc<RefCell<HashMap<K, Rc<Flight<T>>>>>);

/// One job in flight, whose result all its waiters share.
pub struct Flight<T> {
    outcome: OnceCell<Result<T, JobError>>,
    done: Event,
}

impl<K: Clone + Eq + Hash + 'static, T: 'static> SingleFlight<K, T> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    /// Returns how many jobs are in flight for other keys.
    pub fn count_others(&self, key: &K) -> usize {
        let all = self.0.borrow();
        all.len() - usize::from(all.contains_key(key))
    }

    /// Starts `job` unless one for this key is in flight. The job is a task of its own, so no waiter's exit cancels it.
    pub fn join(&self, key: K, job: impl Future<Output = Result<T, JobError>> + 'static) -> Rc<Flight<T>> {
        if let Some(flight) = self.0.borrow().get(&key) {
            return Rc::clone(flight);
        }
        let flight = Rc::new(Flight { outcome: OnceCell::new(), done: Event::default() });
        self.0.borrow_mut().insert(key.clone(), Rc::clone(&flight));
        spawn({
            let (all, flight) = (Rc::clone(&self.0), Rc::clone(&flight));
            async move {
                let outcome = job.await;
                all.borrow_mut().remove(&key);
                flight.outcome.get_or_init(|| outcome);
                flight.done.notify();
            }
        });
        flight
    }
}

impl<T: Clone> Flight<T> {
    pub async fn outcome(&self) -> Result<T, JobError> {
        self.done.wait_for(|| self.outcome.get()).await.clone()
    }
}
