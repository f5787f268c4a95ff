//! A worker's channel to the cache helper.
//!
//! A worker uses the store only while it has this channel, since it would otherwise miss purges. Without one it still
//! collapses its own requests.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    os::fd::OwnedFd,
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use foldhash::HashMap;
use futures_lite::future;
use ipc::cache::{FromStore, ToStore};

use super::{Cache, fill};
use crate::{
    link::Link,
    log::log,
    runtime::{self, TaskId, spawn},
};

/// How long a request waits for the helper's answer, and how long after its loss for a new helper.
pub const HELPER_TIMEOUT: Duration = Duration::from_secs(2);

/// A message from the helper, with its descriptor.
pub type Answer = (FromStore, Option<OwnedFd>);

/// The channel to one helper process.
pub struct Helper {
    link: Rc<Link<ToStore, FromStore>>,
    pub directory: Arc<OwnedFd>,
    /// The calls that wait for an answer, by the id of their fill or purge.
    calls: RefCell<HashMap<u64, (TaskId, Option<Answer>)>>,
    is_closed: Cell<bool>,
    /// Whether a call has timed out, with no message since. Requests then do without the helper.
    pub is_lagging: Cell<bool>,
}

impl Helper {
    /// Sends a message at once, so that the helper has it before anything that this worker does next.
    pub fn send(&self, message: &ToStore) {
        self.link.send_now(message);
    }

    /// Sends a message, and waits for what `accept` makes of an answer with this id. Returns `None` if the helper is
    /// gone, or does not answer within `timeout`.
    pub async fn call<T>(
        &self,
        id: u64,
        message: &ToStore,
        timeout: Duration,
        accept: impl Fn(Answer) -> Option<T>,
    ) -> Option<T> {
        let _call = Call(self, id);
        self.calls.borrow_mut().insert(id, (TaskId::current(), None));
        self.send(message);
        let deadline = runtime::now() + timeout;
        poll_fn(|_| {
            let answer = self.calls.borrow_mut().get_mut(&id).and_then(|(_, answer)| answer.take());
            match answer.and_then(&accept) {
                None if !self.is_closed.get() => runtime::poll_until(deadline).map(|()| self.note_lag()).map(|()| None),
                outcome => Poll::Ready(outcome),
            }
        })
        .await
    }

    fn note_lag(&self) {
        if !self.is_lagging.replace(true) {
            log!(Warn, "the cache helper does not answer, so responses are not stored for now");
        }
    }

    fn deliver(&self, id: u64, answer: Answer) {
        if let Some((task, slot)) = self.calls.borrow_mut().get_mut(&id) {
            *slot = Some(answer);
            task.wake();
        }
    }
}

/// Removes a call from `Helper::calls` when it ends or is cancelled.
struct Call<'a>(&'a Helper, u64);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.calls.borrow_mut().remove(&self.1);
    }
}

impl Cache {
    /// Takes a channel to a new helper from the master. If descriptors are short, this drops the channel, and the helper
    /// has the master send another.
    pub fn attach(&'static self, socket: OwnedFd) {
        let Ok(link) = Link::new(socket).map(Rc::new) else { return };
        spawn(async move {
            let Ok((FromStore::Welcome, mut descriptors)) = link.receive().await else { return };
            let Some(directory) = descriptors.pop().map(Arc::new) else { return };
            let (calls, is_closed, is_lagging) = Default::default();
            let helper = Rc::new(Helper { link: Rc::clone(&link), directory, calls, is_closed, is_lagging });
            self.replace_helper(Some(Rc::clone(&helper)));
            future::or(self.listen(&helper), link.write_queued()).await;
            helper.is_closed.set(true);
            helper.calls.borrow().values().for_each(|(task, _)| task.wake());
            if self.helper.borrow().as_ref().is_some_and(|current| Rc::ptr_eq(current, &helper)) {
                self.replace_helper(None);
            }
        });
    }

    /// Returns the helper. Right after the start, or after the loss of a helper, this waits for the next one.
    pub(super) async fn helper(&self) -> Option<Rc<Helper>> {
        let look = || match self.helper.borrow().clone() {
            None if runtime::poll_until(self.helper_changed_at.get() + HELPER_TIMEOUT).is_pending() => None,
            helper => Some(helper),
        };
        self.helper_changed.wait_for(look).await
    }

    /// Sends an optional message, which is dropped if no helper is connected.
    pub(super) fn send_to_helper(&self, message: &ToStore) {
        self.helper.borrow().iter().for_each(|helper| helper.link.send_optional(message));
    }

    fn replace_helper(&self, helper: Option<Rc<Helper>>) {
        self.helper.replace(helper);
        self.helper_changed_at.set(runtime::now());
        self.helper_changed.notify();
        self.forget_all();
    }

    async fn listen(&'static self, helper: &Helper) {
        while let Ok((message, mut descriptors)) = helper.link.receive().await {
            // The helper knows nothing of the fills that began without it, so it could not void them.
            if helper.is_lagging.replace(false) {
                self.fills.detach_all();
            }
            match message {
                FromStore::Forget { number, names, is_suspended } => {
                    if !self.is_suspended.replace(is_suspended) && is_suspended {
                        self.forget_all();
                    }
                    names.into_iter().for_each(|name| self.forget(name));
                    helper.send(&ToStore::Forgotten(number));
                }
                FromStore::Share(id) => {
                    self.fills.get(id).zip(descriptors.pop()).into_iter().for_each(|(led, to)| fill::share(led, to));
                }
                FromStore::Claimed(id, _)
                | FromStore::Reserved { fill: id, .. }
                | FromStore::Committed(id)
                | FromStore::Purged(id, _) => helper.deliver(id, (message, descriptors.pop())),
                FromStore::Welcome => {}
            }
        }
    }
}
