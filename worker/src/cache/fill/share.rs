//! Passes a fill from the worker that leads it to one that follows it, over a socket that the helper has made.
//!
//! What is in the fill's file travels as an offset, with the descriptor. Only newer bytes are copied.

use std::{cell::OnceCell, io, os::fd::OwnedFd, rc::Rc};

use futures_lite::future;
use ipc::{Bytes, cache::Shared};
use store::format::{self, BodySum};

use super::{Answer, Cursor, Fill};
use crate::{
    cache::{entry::Head, load::DISK_TIMEOUT},
    fs::File,
    link::Link,
    runtime::{self, Lane, spawn},
};

type SharedLink = Link<Shared, Shared>;

/// The channel to one follower.
struct Follower {
    link: SharedLink,
    /// The copy of the file's descriptor that has been sent. It is kept, since the loop must not be the one to close it.
    descriptor: OnceCell<Rc<OwnedFd>>,
}

/// Starts sending a fill to the follower at the other end of `socket`.
pub fn share(fill: Rc<Fill>, socket: OwnedFd) {
    let Ok(link) = SharedLink::new(socket) else { return };
    // A body that is no longer retained may have lost its start.
    let cursor = fill.body.is_retained().then(|| fill.cursor());
    fill.has_hit.set(true);
    spawn(async move {
        let follower = Follower { link, descriptor: OnceCell::new() };
        let link = &follower.link;
        let send = async {
            fill.send_to(&follower, cursor).await;
            link.flushed().await;
        };
        // The follower sends nothing, so a read ends only when it has gone.
        let gone = async { drop(link.receive().await) };
        fill.cache.fills.count_follower(future::or(send, future::or(gone, link.write_queued()))).await;
        drop(follower.link);
        if let Some(descriptor) = follower.descriptor.into_inner().and_then(Rc::into_inner) {
            Lane::Cache.detach(move || drop(descriptor));
        }
    });
}

impl Fill {
    async fn send_to(&self, follower: &Follower, cursor: Option<Cursor>) {
        let link = &follower.link;
        match (self.changed.wait_for(|| self.answer()).await, cursor) {
            (Answer::Streaming(head), Some(cursor)) => {
                let tail = format::encode(&head.to_record(&self.target.url, &self.target.key), BodySum::default());
                let length = head.response.length.or(cursor.final_length());
                link.send(&Shared::Head { tail: Bytes(tail), length, is_complete: self.body.is_complete() });
                // The channel closes once the response is in the store, so that the follower's fill lasts until then.
                if self.send_body(follower, cursor).await.is_some() {
                    self.ended().await;
                }
            }
            // The follower finds the refreshed file once the channel closes.
            (Answer::Revalidated(_), _) => self.ended().await,
            (Answer::Streaming(_) | Answer::Private, _) => link.send(&Shared::Private),
            (Answer::Failed, _) => link.send(&Shared::Failed),
            (Answer::Retry, _) => {}
        }
    }

    /// Returns `None` if the body has broken off.
    async fn send_body(&self, Follower { link, descriptor }: &Follower, mut cursor: Cursor) -> Option<()> {
        let (body, mut written, mut is_retained) = (&self.body, 0, true);
        loop {
            let has_news = || {
                (written, is_retained) != (body.written(), body.is_retained())
                    || cursor.offset() < body.arrived()
                    || !body.is_arriving()
            };
            body.grown.wait_until(has_news).await;
            if written < body.written() {
                let mut descriptors = Vec::new();
                if descriptor.get().is_none() {
                    let copy = body.file.get()?.as_std().try_clone().ok()?;
                    descriptors.push(Rc::clone(descriptor.get_or_init(|| Rc::new(copy.into()))));
                }
                written = body.written();
                link.send_with(&Shared::Written(written), descriptors);
                cursor.seek(cursor.offset().max(written));
            } else if is_retained != body.is_retained() && !body.is_complete() {
                // A complete body is released once it is stored. Its rest is at most one window, which the follower can
                // hold, whereas `Unstored` would make its readers wait for the slowest of them.
                is_retained = false;
                link.send(&Shared::Unstored);
            } else if cursor.offset() < body.arrived() {
                let (start, bytes) = cursor.chunk()?;
                link.send(&Shared::Bytes(Bytes(bytes[(cursor.offset() - start) as usize..].into())));
                cursor.seek(start + bytes.len() as u64);
            } else {
                return body.is_complete().then(|| link.send(&Shared::End));
            }
            link.flushed().await;
        }
    }

    /// Mirrors the leader's fill. If that ends with no word, the waiting requests look at the store again.
    pub(super) async fn follow(&self, socket: OwnedFd) {
        let Ok(link) = SharedLink::new(socket) else { return };
        let timeouts = self.route.settings.timeouts;
        loop {
            let (message, file) = match runtime::within(timeouts.connect + timeouts.upstream, link.receive()).await {
                Ok((message, mut descriptors)) => (message, descriptors.pop()),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => (Shared::Failed, None),
                Err(_) => return,
            };
            if self.on_shared(message, file).is_none() {
                return;
            }
            // While the leader retains the body, its own window bounds this one.
            if !self.body.is_retained() && self.body.is_arriving() {
                self.body.wait_for_room(DISK_TIMEOUT).await;
                if !self.body.has_readers() {
                    return;
                }
            }
        }
    }

    /// Returns `None` if the fill cannot go on.
    fn on_shared(&self, message: Shared, file: Option<OwnedFd>) -> Option<()> {
        match message {
            Shared::Head { tail, length, is_complete } => {
                let (record, _) = format::decode(&tail.0).filter(|(record, _)| record.key == *self.target.key)?;
                let head = Head::of_record(record, length, self.settings);
                self.was_complete.set(is_complete);
                self.cache.fills.mark(self, head.freshness.lifetime == 0);
                self.set_answer(Answer::Streaming(Rc::new(head)), None);
            }
            Shared::Private => {
                self.cache.fills.mark(self, true);
                self.set_answer(Answer::Private, None);
                return None;
            }
            Shared::Failed => {
                self.set_answer(Answer::Failed, None);
                return None;
            }
            Shared::Written(end) => {
                if let Some(file) = file {
                    self.body.file.get_or_init(|| File::in_lane(file, Lane::Cache));
                }
                self.body.file.get()?;
                self.body.set_written(end);
            }
            Shared::Unstored => self.close(),
            Shared::Bytes(bytes) => self.body.push(&bytes.0),
            Shared::End => self.body.finish(None),
        }
        Some(())
    }
}
