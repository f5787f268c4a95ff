//! One job for all the tasks that want the same thing at the same time.

use std::{
    cell::{OnceCell, RefCell},
    hash::Hash,
    rc::Rc,
};

use foldhash::HashMap;

use super::{Event, JobError, spawn};

/// The jobs under way. Its owner bounds their number.
pub struct SingleFlight<K, T>(Rc<RefCell<HashMap<K, Rc<Flight<T>>>>>);

pub struct Flight<T> {
    outcome: OnceCell<Result<T, JobError>>,
    landed: Event,
}

impl<K: Clone + Eq + Hash + 'static, T: 'static> SingleFlight<K, T> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    /// How many are under way for other keys.
    pub fn besides(&self, key: &K) -> usize {
        let all = self.0.borrow();
        all.len() - usize::from(all.contains_key(key))
    }

    /// Starts `job` unless one for this key is under way. It is a task of its own, so no waiter's end cancels it.
    pub fn join(&self, key: K, job: impl Future<Output = Result<T, JobError>> + 'static) -> Rc<Flight<T>> {
        if let Some(flight) = self.0.borrow().get(&key) {
            return Rc::clone(flight);
        }
        let flight = Rc::new(Flight { outcome: OnceCell::new(), landed: Event::default() });
        self.0.borrow_mut().insert(key.clone(), Rc::clone(&flight));
        spawn({
            let (all, flight) = (Rc::clone(&self.0), Rc::clone(&flight));
            async move {
                let outcome = job.await;
                all.borrow_mut().remove(&key);
                flight.outcome.get_or_init(|| outcome);
                flight.landed.notify();
            }
        });
        flight
    }
}

impl<T: Clone> Flight<T> {
    pub async fn outcome(&self) -> Result<T, JobError> {
        self.landed.wait_for(|| self.outcome.get()).await.clone()
    }
}
