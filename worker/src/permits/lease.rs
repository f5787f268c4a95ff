//! The permits that one worker holds for one key, and the queue of those who wait for one.

use std::{
    cell::{Cell, RefCell},
    mem,
    rc::Rc,
    time::Duration,
};

use ipc::PermitRequest;

use crate::runtime::{self, Event, Time};

/// After a refusal, the next request to the master waits this long. A client that keeps retrying thus gets its refusals in
/// batches, and cannot keep the master busy.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(10);
/// A queue holds this many tickets, or `max` if that is more. A request that finds it full is certain to be past the limit.
const MIN_QUEUE: u32 = 64;

/// The right to have one connection or request open. Dropping it frees its place.
pub struct Permit(Rc<Lease>);

/// One worker's state of one key.
pub(super) struct Lease {
    pub key: u64,
    pub max: u32,
    /// Notified when the master has answered, or a permit has come free.
    pub changed: Event,
    pub is_unreported: Cell<bool>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The permits of this worker, in use or spare.
    held: u32,
    in_use: u32,
    /// How many of `held` are given back after their use: those that were taken without asking, which may exceed the
    /// limit, and those that were in use at a recall.
    to_return: u32,
    /// The changes to `held` that the master has yet to learn of.
    taken: u32,
    returned: u32,
    /// The number of live `Ticket`s.
    waiting: u32,
    next_ticket: u64,
    /// The request that the master has yet to answer: how many permits it wants, and the first ticket that came later.
    asked: Option<(u32, u64)>,
    /// The tickets below this number get a spare permit or are refused, since the master has no more for them.
    final_below: u64,
    next_ask: Time,
    is_recalled: bool,
    is_expired: bool,
    /// Whether a permit has been taken since the last check for disuse.
    was_used: bool,
}

/// A place in the queue for a permit.
pub(super) struct Ticket<'a> {
    lease: &'a Rc<Lease>,
    number: u64,
}

impl Lease {
    pub fn new(key: u64, max: u32) -> Rc<Self> {
        Rc::new(Self {
            key,
            max,
            changed: Event::default(),
            is_unreported: Cell::new(false),
            state: RefCell::default(),
        })
    }

    pub fn in_use(&self) -> u32 {
        self.state.borrow().in_use
    }

    /// Takes a permit that is neither in use nor waited for.
    pub fn take_spare(self: &Rc<Self>) -> Option<Permit> {
        let has_spare = self.state.borrow().spare() > 0;
        has_spare.then(|| self.take())
    }

    /// Takes a permit that the master has not granted.
    pub fn overdraw(self: &Rc<Self>) -> Permit {
        let mut state = self.state.borrow_mut();
        (state.held, state.to_return, state.taken) = (state.held + 1, state.to_return + 1, state.taken + 1);
        drop(state);
        self.take()
    }

    fn take(self: &Rc<Self>) -> Permit {
        let mut state = self.state.borrow_mut();
        (state.in_use, state.was_used) = (state.in_use + 1, true);
        Permit(Rc::clone(self))
    }

    /// Joins the queue. Returns `None` if it is full.
    pub fn enqueue(self: &Rc<Self>) -> Option<Ticket<'_>> {
        let mut state = self.state.borrow_mut();
        let number = state.next_ticket;
        (state.waiting < MIN_QUEUE.max(self.max)).then(|| {
            state.waiting += 1;
            state.next_ticket += 1;
            Ticket { lease: self, number }
        })
    }

    /// Returns when the master may be asked for more permits, or `None` while it has yet to answer.
    pub fn may_ask_at(&self) -> Option<Time> {
        let state = self.state.borrow();
        state.asked.is_none().then_some(state.next_ask)
    }

    pub fn on_grant(&self, permits: u32) {
        let mut state = self.state.borrow_mut();
        state.held += permits;
        if let Some((_, first_later)) = state.asked.take().filter(|&(wanted, _)| permits < wanted) {
            (state.final_below, state.next_ask) = (first_later, runtime::now() + PAUSE_AFTER_REFUSAL);
        }
        self.changed.notify();
    }

    /// Makes the next request return all spare permits.
    pub fn recall(&self) {
        self.state.borrow_mut().is_recalled = true;
    }

    /// Returns whether the lease has not been used since the last call. Its next request then returns all permits.
    pub fn expire(&self) -> bool {
        let mut state = self.state.borrow_mut();
        let is_busy = state.demand() > 0 || state.asked.is_some();
        state.is_expired = !mem::take(&mut state.was_used) && !is_busy;
        state.is_expired
    }

    /// Builds the next message about this key, if there is anything to say.
    pub fn next_request(&self) -> Option<PermitRequest> {
        self.is_unreported.set(false);
        let mut state = self.state.borrow_mut();
        let answers_recall = mem::take(&mut state.is_recalled);
        let spare = if answers_recall || state.is_expired { state.spare() } else { 0 };
        state.held -= spare;
        if answers_recall {
            state.to_return = state.in_use;
        }
        let (taken, returned) = (mem::take(&mut state.taken), mem::take(&mut state.returned) + spare);
        let may_ask = state.asked.is_none() && state.next_ask <= runtime::now();
        let wanted = if may_ask { state.demand().saturating_sub(state.held) } else { 0 };
        if wanted > 0 {
            state.asked = Some((wanted, state.next_ticket));
        }
        let request = PermitRequest { key: self.key, max: self.max, taken, returned, wanted, answers_recall };
        (answers_recall || taken + returned + wanted > 0).then_some(request)
    }
}

impl State {
    fn demand(&self) -> u32 {
        self.in_use + self.waiting
    }

    fn spare(&self) -> u32 {
        self.held.saturating_sub(self.demand())
    }
}

impl Ticket<'_> {
    /// Returns `None` while the ticket has to wait, and then its permit, if it gets one.
    pub fn decision(&self) -> Option<Option<Permit>> {
        let state = self.lease.state.borrow();
        let (is_free, is_final) = (state.in_use < state.held, self.number < state.final_below);
        drop(state);
        (is_free || is_final).then(|| is_free.then(|| self.lease.take()))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.lease.state.borrow_mut().waiting -= 1;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.0.state.borrow_mut();
        state.in_use -= 1;
        if state.to_return > 0 {
            (state.held, state.to_return, state.returned) = (state.held - 1, state.to_return - 1, state.returned + 1);
        }
        self.0.changed.notify();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::testing::run;

    #[test]
    fn a_permit_that_was_in_use_at_a_recall_is_returned_and_not_reused() {
        run(async {
            let lease = Lease::new(7, 4);
            lease.on_grant(2);
            let permit = lease.take_spare().unwrap();
            lease.recall();
            assert_eq!(lease.next_request().unwrap().returned, 1);
            drop(permit);
            assert!(lease.take_spare().is_none());
            assert_eq!(lease.next_request().unwrap().returned, 1);
        });
    }
}
