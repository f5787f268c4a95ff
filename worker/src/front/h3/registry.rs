//! A worker's QUIC connections that may be closed to make room: those in their handshake, and the idle ones.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use hashlink::LinkedHashMap;

use crate::runtime::{self, TaskId, Time};

/// Connections by their number, oldest first, each with the time at which it joined the list.
type List = RefCell<LinkedHashMap<u64, (Time, Rc<Eviction>), foldhash::fast::RandomState>>;

/// The lists of all HTTP/3 listeners of a worker.
#[derive(Default)]
pub struct Registry {
    handshakes: List,
    idle: List,
    unvalidated: Cell<usize>,
    registered: Cell<u64>,
}

/// How the registry tells a connection's task to close.
#[derive(Default)]
struct Eviction {
    is_due: Cell<bool>,
    task: Cell<Option<TaskId>>,
}

/// Which list a connection is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Handshake { is_validated: bool },
    Busy,
    Idle,
}

/// A connection's entry, which its task keeps up to date. Dropping it removes the entry.
pub struct Registration {
    registry: &'static Registry,
    number: u64,
    state: State,
    eviction: Rc<Eviction>,
}

impl Registry {
    pub fn handshakes(&self) -> usize {
        self.handshakes.borrow().len()
    }

    pub fn idle(&self) -> usize {
        self.idle.borrow().len()
    }

    /// Returns how many handshakes have begun without a Retry.
    pub(super) fn unvalidated(&self) -> usize {
        self.unvalidated.get()
    }

    pub fn longest_idle_since(&self) -> Option<Time> {
        self.idle.borrow().front().map(|(_, (since, _))| *since)
    }

    /// Closes the longest idle connection if it has been idle for `at_least`. Returns whether it did.
    pub fn evict_longest_idle(&self, at_least: Duration) -> bool {
        evict_oldest(&self.idle, at_least)
    }

    pub(super) fn evict_oldest_handshake(&self, at_least: Duration) -> bool {
        evict_oldest(&self.handshakes, at_least)
    }

    /// Adds a connection whose handshake begins.
    pub(super) fn register(&'static self, is_validated: bool) -> Registration {
        let (number, eviction) = (self.registered.replace(self.registered.get() + 1), Rc::<Eviction>::default());
        self.handshakes.borrow_mut().insert(number, (runtime::now(), Rc::clone(&eviction)));
        self.unvalidated.update(|count| count + usize::from(!is_validated));
        Registration { registry: self, number, state: State::Handshake { is_validated }, eviction }
    }
}

fn evict_oldest(list: &List, at_least: Duration) -> bool {
    let mut list = list.borrow_mut();
    let is_due = list.front().is_some_and(|(_, (since, _))| *since + at_least <= runtime::now());
    let Some((_, (_, eviction))) = is_due.then(|| list.pop_front()).flatten() else { return false };
    eviction.is_due.set(true);
    eviction.task.get().into_iter().for_each(TaskId::wake);
    true
}

impl Registration {
    /// Whether the connection must close to make room. If not, the running task is woken once it must.
    pub fn is_evicted(&self) -> bool {
        self.eviction.task.set(Some(TaskId::current()));
        self.eviction.is_due.get()
    }

    pub fn set_busy(&mut self) {
        match std::mem::replace(&mut self.state, State::Busy) {
            State::Handshake { is_validated } => {
                self.registry.handshakes.borrow_mut().remove(&self.number);
                self.registry.unvalidated.update(|count| count - usize::from(!is_validated));
            }
            State::Idle => drop(self.registry.idle.borrow_mut().remove(&self.number)),
            State::Busy => {}
        }
    }

    /// Moves the connection to the idle list. Returns false if it is there already.
    pub fn set_idle(&mut self) -> bool {
        if self.state == State::Idle {
            return false;
        }
        self.set_busy();
        self.state = State::Idle;
        self.registry.idle.borrow_mut().insert(self.number, (runtime::now(), Rc::clone(&self.eviction)));
        true
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.set_busy();
    }
}
