//! One job for all the requests that miss the same entry at the same time.

use std::{
    cell::{OnceCell, RefCell},
    io,
    rc::Rc,
};

use foldhash::HashMap;

use super::{Found, OwnedKey};
use crate::runtime::{Event, spawn};

/// The jobs under way. The pool's queues bound their number.
#[derive(Default)]
pub(super) struct Flights(RefCell<HashMap<OwnedKey, Rc<Flight>>>);

#[derive(Default)]
pub(super) struct Flight {
    outcome: OnceCell<io::Result<Found>>,
    landed: Event,
}

impl Flights {
    /// Starts `job` unless one for this key is under way. It is a task of its own, so no request's end cancels it.
    pub(super) fn join(
        &'static self,
        key: OwnedKey,
        job: impl Future<Output = io::Result<Found>> + 'static,
    ) -> Rc<Flight> {
        if let Some(flight) = self.0.borrow().get(&key) {
            return Rc::clone(flight);
        }
        let flight = Rc::<Flight>::default();
        self.0.borrow_mut().insert(key.clone(), Rc::clone(&flight));
        spawn({
            let flight = Rc::clone(&flight);
            async move {
                let outcome = job.await;
                self.0.borrow_mut().remove(&key);
                flight.outcome.get_or_init(|| outcome);
                flight.landed.notify();
            }
        });
        flight
    }
}

impl Flight {
    pub(super) async fn outcome(&self) -> io::Result<Found> {
        match self.landed.wait_for(|| self.outcome.get()).await {
            Ok(found) => Ok(found.clone()),
            Err(error) => Err(match error.raw_os_error() {
                Some(code) => io::Error::from_raw_os_error(code),
                None => io::Error::new(error.kind(), error.to_string()),
            }),
        }
    }
}
