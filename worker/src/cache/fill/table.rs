//! A worker's fills in progress, and its memory of which pages have lately been private.

use std::{
    cell::{Cell, RefCell},
    collections::hash_map::Entry,
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use hashlink::LinkedHashMap;
use ipc::cache::FileName;

use super::{Answer, Fill};
use crate::runtime::{
    self, Event, Time,
    memory::{self, Pressure},
};

/// The most fills at a time. Further misses go straight to the app.
const MAX_FILLS: usize = 1024;
/// How long requests for a page are not collapsed after a private response (Varnish's hit-for-miss).
const PRIVATE_FOR: Duration = Duration::from_secs(30);
const MAX_PRIVATE: usize = 4096;

/// A file's name, and whether the requests for it are personal ones.
type Page = (FileName, bool);

/// The fills of one worker.
#[derive(Default)]
pub struct Fills {
    all: RefCell<HashMap<u64, Rc<Fill>>>,
    /// The fills of each file that are neither closed nor detached, oldest first.
    by_name: RefCell<HashMap<FileName, Vec<Rc<Fill>>>>,
    /// Until when each page counts as private, the earliest first.
    private: RefCell<LinkedHashMap<Page, Time>>,
    /// How many other workers are reading from these fills.
    followers: Cell<usize>,
    ended: Event,
}

impl Fills {
    pub fn has_room(&self) -> bool {
        self.all.borrow().len() < MAX_FILLS && memory::pressure() < Pressure::OverHalf
    }

    pub fn get(&self, id: u64) -> Option<Rc<Fill>> {
        self.all.borrow().get(&id).cloned()
    }

    /// Returns the newest fill that has a response to share, or has claimed the file for requests of this kind.
    pub fn joinable(&self, name: FileName, is_personal: bool) -> Option<Rc<Fill>> {
        let is_open = |fill: &&Rc<Fill>| match &*fill.answer.borrow() {
            Some(answer) => matches!(answer, Answer::Streaming(_) | Answer::Revalidated(_)),
            None => fill.has_claim && fill.is_personal() == is_personal,
        };
        self.by_name.borrow().get(&name)?.iter().rfind(is_open).cloned()
    }

    pub fn is_marked_private(&self, name: FileName, is_personal: bool) -> bool {
        self.private.borrow().get(&(name, is_personal)).is_some_and(|&until| runtime::now() < until)
    }

    /// Keeps requests from using the fills of this file, apart from those that are reading them already.
    pub fn detach(&self, name: FileName) {
        self.by_name.borrow_mut().remove(&name).into_iter().flatten().for_each(|fill| fill.is_detached.set(true));
    }

    pub fn detach_all(&self) {
        self.by_name.take().into_values().flatten().for_each(|fill| fill.is_detached.set(true));
    }

    /// Waits until no other worker reads from this one.
    pub async fn unfollowed(&self) {
        self.ended.wait_until(|| self.followers.get() == 0).await;
    }

    pub(super) async fn count_follower(&self, serving: impl Future<Output = ()>) {
        self.followers.update(|count| count + 1);
        serving.await;
        self.followers.update(|count| count - 1);
        self.ended.notify();
    }

    /// Waits until no complete response is still being stored.
    pub async fn stored(&self) {
        self.ended.wait_until(|| !self.all.borrow().values().any(|fill| fill.is_complete())).await;
    }

    pub(super) fn insert(&self, fill: &Rc<Fill>) {
        self.all.borrow_mut().insert(fill.id, Rc::clone(fill));
        self.by_name.borrow_mut().entry(fill.target.name).or_default().push(Rc::clone(fill));
    }

    pub(super) fn close(&self, fill: &Fill) {
        if let Entry::Occupied(mut listed) = self.by_name.borrow_mut().entry(fill.target.name) {
            listed.get_mut().retain(|other| other.id != fill.id);
            if listed.get().is_empty() {
                listed.remove();
            }
        }
    }

    pub(super) fn remove(&self, fill: &Fill) {
        self.all.borrow_mut().remove(&fill.id);
        self.ended.notify();
    }

    /// Records whether the fill's page is one whose responses cannot be handed to waiting requests.
    pub(super) fn mark(&self, fill: &Fill, is_private: bool) {
        let mut private = self.private.borrow_mut();
        private.remove(&page(fill));
        if is_private {
            private.insert(page(fill), runtime::now() + PRIVATE_FOR);
        }
        if private.len() > MAX_PRIVATE {
            private.pop_front();
        }
    }
}

fn page(fill: &Fill) -> Page {
    (fill.target.name, fill.is_personal())
}
