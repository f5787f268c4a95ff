//! A fill that asks the app: it decides whether the response may be shared, and feeds its body to the readers.

use std::{rc::Rc, time::Duration};

use futures_lite::future;
use ipc::cache::ToStore;

use super::{Answer, Fill, Origin, OwnAnswer};
use crate::{
    cache::{
        entry::{self, Entry, Head},
        load::DISK_TIMEOUT,
        policy::{self, Timing, conditions, vary},
    },
    log::log,
    message::{
        Fields, Name, Piece, Reply, Request, RequestError, Response, Sink, Status, TransferError, TransferResult,
        Uncached, date,
    },
};

/// The most interim responses that wait for the client.
const MAX_QUEUED_INTERIM: usize = 16;

impl Fill {
    pub(super) async fn lead(&self, request: Request, origin: impl Origin) {
        let fetch = async {
            // A 304 that is not about the stored response is of no use, so the second request has no conditions.
            let stale = self.target.stale.as_deref();
            if !self.fetch(request.copy(), stale, &origin).await {
                self.fetch(request, None, &origin).await;
            }
            self.body.fail();
        };
        future::zip(fetch, self.store()).await;
    }

    /// Sends one request. Returns false if that has brought no answer.
    async fn fetch(&self, mut request: Request, stale: Option<&Entry>, origin: &impl Origin) -> bool {
        let validated =
            stale.filter(|it| conditions::add_validators(&mut request.head.fields, &it.head.response.fields));
        let request = Rc::new(request);
        self.sent.replace(Some(Rc::clone(&request)));
        let mut reply = FillReply { fill: self, request: &request, validated, requested_at: entry::now() };
        match origin.fetch(&request, &mut reply).await {
            Ok(None) => {}
            Ok(Some(head)) => {
                self.note_unstorable(Status::OK);
                self.set_answer(Answer::Private, Some(OwnAnswer::File(head)));
            }
            Err(error) => {
                let answer = match &error {
                    RequestError::Page(page) if !policy::is_error(page.status) => {
                        self.note_unstorable(page.status);
                        Answer::Private
                    }
                    _ => Answer::Failed,
                };
                self.set_answer(answer, Some(OwnAnswer::Error(error)));
            }
        }
        self.answer().is_some()
    }

    /// Keeps the page's requests from queueing, and removes the response that the app no longer lets us store.
    fn note_unstorable(&self, status: Status) {
        self.cache.fills.mark(self, true);
        // What the app tells one user says nothing about the page for everyone.
        if self.target.stale.is_some() && !self.is_personal() && status < Status::INTERNAL_SERVER_ERROR {
            self.cache.memory.borrow_mut().remove(self.target.name);
            self.cache.send_to_helper(&ToStore::Remove(self.target.name));
        }
    }

    /// Returns the `Content-Length` of a shared response that has a body.
    fn stated_length(&self) -> Option<u64> {
        let Some(Answer::Streaming(head)) = self.answer() else { return None };
        head.response.length.filter(|_| head.response.status.allows_body())
    }

    /// Sends further requests to this complete fill, and no longer to the response that it is about to replace.
    fn supersede(&self) {
        self.cache.memory.borrow_mut().remove(self.target.name);
    }

    /// Whether neither a reader nor the store has any use for the rest of the body.
    fn is_orphaned(&self) -> bool {
        let is_wanted = match self.answer() {
            Some(Answer::Streaming(head)) => {
                // A body of no stated length may never end.
                self.body.is_retained() && (head.response.length.is_some() || !head.freshness.has_lapsed(entry::now()))
            }
            Some(Answer::Private | Answer::Failed) => false,
            Some(_) => true,
            None => {
                !self.cache.fills.is_marked_private(self.target.name, self.is_personal()) || self.target.stale.is_some()
            }
        };
        !is_wanted && !self.body.has_readers()
    }
}

/// Takes the app's response in the place of a client.
struct FillReply<'a> {
    fill: &'a Fill,
    request: &'a Request,
    /// The stored response whose validators the request has.
    validated: Option<&'a Entry>,
    requested_at: u64,
}

impl FillReply<'_> {
    /// Returns the head that others may get, the fields that they may not, and whether it may be stored.
    fn judge(&self, mut response: Response) -> (Head, Fields, Result<(), Uncached>) {
        let Fill { settings, target, cache, .. } = self.fill;
        let timing = Timing { requested_at: self.requested_at, received_at: entry::now() };
        if !response.fields.has(Name::Date) {
            response.fields.push(Name::Date, date::at(timing.received_at / 1000));
        }
        let own = policy::withhold(&mut response.fields);
        let head = Head::new(response, timing, self.request, settings);
        let fits = head.response.length.is_none_or(|length| length < cache.max_size);
        let storable = policy::check_storable(&head.response, &head.freshness, target.sender, settings).and(if fits {
            Ok(())
        } else {
            Err(Uncached::TooLarge)
        });
        match storable {
            // A response that must be validated for each use cannot be handed to those who wait either.
            Ok(()) => cache.fills.mark(self.fill, head.freshness.lifetime == 0),
            Err(_) if policy::is_error(head.response.status) => {}
            Err(_) => self.fill.note_unstorable(head.response.status),
        }
        (head, own, storable)
    }

    /// Gives no answer if the 304 is not about the stored response, or changes its `Vary` and so its file.
    fn on_not_modified(&self, stored: &Entry, not_modified: &Fields) {
        let mut response = stored.head.response.clone();
        policy::update(&mut response.fields, not_modified);
        if !conditions::confirms(not_modified, &stored.head.response.fields)
            || vary::names(&response.fields) != stored.head.vary
        {
            return;
        }
        let (head, own, storable) = self.judge(response);
        let entry = Rc::new(stored.with_head(head));
        let answer = if storable.is_ok() {
            self.fill.supersede();
            Answer::Revalidated(Rc::clone(&entry))
        } else {
            Answer::Private
        };
        self.fill.set_answer(answer, Some(OwnAnswer::Revalidated(entry, own)));
    }

    async fn append(&self, bytes: &[u8]) -> TransferResult {
        let (fill, body) = (self.fill, &self.fill.body);
        body.push(bytes);
        if body.arrived() > fill.settings.max_object && body.is_retained() {
            fill.note_unstorable(Status::OK);
            fill.close();
        }
        // A client may ask again as soon as it has the last byte, so the fill must be complete by then.
        let is_last = fill.stated_length() == Some(body.arrived());
        while !is_last && !body.wait_for_room(DISK_TIMEOUT).await {
            log!(Warn, "server.cache_dir is too slow, so a response is passed on and not stored");
            fill.close();
        }
        if fill.is_orphaned() { Err(TransferError::abandoned()) } else { Ok(()) }
    }
}

impl Sink for FillReply<'_> {
    fn set_timeout(&mut self, _: Duration) {}

    async fn send(&mut self, piece: Piece<'_>) -> TransferResult {
        piece.copy_to(async |bytes| self.append(bytes).await).await
    }

    async fn flush(&mut self) -> TransferResult {
        Ok(())
    }

    async fn finish(&mut self, trailers: Option<Fields>) -> TransferResult {
        let (fill, body) = (self.fill, &self.fill.body);
        if fill.answer().is_none() {
            return Ok(());
        }
        // FastCGI frames a body apart from its `Content-Length`, so a script that dies early ends it in good order.
        if fill.stated_length().is_some_and(|length| length != body.arrived()) {
            return Err(TransferError::malformed("the body does not have its stated length"));
        }
        body.finish(trailers);
        if body.is_retained() {
            fill.supersede();
        }
        Ok(())
    }
}

impl Reply for FillReply<'_> {
    async fn interim(&mut self, response: Response) -> TransferResult {
        let mut queue = self.fill.interim.borrow_mut();
        if queue.len() < MAX_QUEUED_INTERIM {
            queue.push_back(response);
            self.fill.changed.notify();
        }
        Ok(())
    }

    fn start(&mut self, response: Response) -> TransferResult {
        if let Some(stored) = self.validated.filter(|_| response.status == Status::NOT_MODIFIED) {
            self.on_not_modified(stored, &response.fields);
            return Ok(());
        }
        let (head, _, storable) = self.judge(response.clone());
        let stands_in =
            |stale: &Rc<Entry>| stale.head.freshness.if_error > 0 && !stale.head.freshness.has_lapsed(entry::now());
        let is_failure =
            policy::is_error(response.status) && (storable.is_err() || self.fill.target.stale.iter().any(stands_in));
        let (answer, detail) = match storable {
            _ if is_failure => (Answer::Failed, Some(Uncached::Status)),
            Err(reason) => (Answer::Private, Some(reason)),
            Ok(()) => {
                (Answer::Streaming(Rc::new(head)), self.fill.helper.borrow().is_none().then_some(Uncached::Unavailable))
            }
        };
        self.fill.set_answer(answer, Some(OwnAnswer::Response(response, detail)));
        Ok(())
    }

    async fn abandoned(&mut self) {
        self.fill.body.drained.wait_until(|| self.fill.is_orphaned()).await;
    }
}
