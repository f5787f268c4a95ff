//! A request that waits for a fill, its own or another's, and then takes that response or looks again.

use std::rc::Rc;

use futures_lite::future;

use super::Miss;
use crate::{
    cache::{
        Outcome, entry,
        fill::{Answer, Cursor, Fill, OwnAnswer},
        load::DISK_TIMEOUT,
        policy::Use,
    },
    message::{CacheOutcome, CacheStatus, Reply, RequestError, Status, TransferError, TransferResult},
    runtime,
};

impl Miss<'_> {
    /// Waits for a fill's head, and sends its response if the request may have it.
    pub(super) async fn wait_for(
        &mut self,
        fill: &Rc<Fill>,
        has_started: bool,
        status: CacheStatus,
        reply: &mut impl Reply,
    ) -> Result<Option<Outcome>, RequestError> {
        let (cursor, has_waited) = (fill.cursor(), fill.answer().is_none());
        let answer = answer_of(fill, has_started, reply).await?;
        let own = if has_started { fill.take_own(self.cached.request) } else { None };
        if let Answer::Failed = answer
            && let Some(entry) = self.find().await.and_then(|found| found.entry)
            && self.demands.accepts_on_error(&entry.head.freshness, entry::now())
        {
            drop(cursor);
            let forward_status =
                if let Some(OwnAnswer::Response(response, _)) = &own { Some(response.status) } else { None };
            let status = CacheStatus { outcome: CacheOutcome::Stale, forward_status, ..status };
            return self.cached.send_entry(&entry, status, None, reply).await.map(Some);
        }
        if let Some(own) = own {
            return self.send_own(own, cursor, status, reply).await.map(Some);
        }

        self.waits_left = self.waits_left.saturating_sub(1);
        self.send_shared(fill, &answer, cursor, has_waited, status, reply).await
    }

    /// Sends the answer to another request, if this one may have it too. `has_waited` says that the answer has arrived
    /// after this request.
    async fn send_shared(
        &mut self,
        fill: &Fill,
        answer: &Answer,
        cursor: Cursor,
        has_waited: bool,
        status: CacheStatus,
        reply: &mut impl Reply,
    ) -> Result<Option<Outcome>, RequestError> {
        let head = match answer {
            // A purge has come since the fill began.
            _ if fill.is_detached() => return Ok(None),
            Answer::Retry => return Ok(None),
            Answer::Streaming(head) if *fill.target.key == *self.key => head,
            Answer::Revalidated(entry) if *fill.target.key == *self.key => &entry.head,
            _ => return Ok(self.go_alone()),
        };
        if head.selection_of(self.cached.request) != head.selection {
            self.other_variant = Some(Rc::clone(head));
            return Ok(None);
        }
        // A response that has been waited for is as new as one of the request's own would be.
        let is_new = has_waited && head.freshness.lifetime > 0 && !fill.was_complete.get();
        let is_usable = is_new || self.demands.judge(&head.freshness, entry::now()) != Use::Validate;
        let was_complete = fill.was_complete.get() || !has_waited && fill.is_complete();
        match self.demands.sender.may_share(&head.freshness) {
            true if is_usable => {}
            true if was_complete => return Ok(self.go_alone_once_stored(fill).await),
            _ => return Ok(self.go_alone()),
        }
        fill.has_hit.set(true);
        let status = match was_complete {
            true => CacheStatus::new(CacheOutcome::Hit, None),
            false => CacheStatus { outcome: CacheOutcome::Hit, is_collapsed: true, ..status },
        };
        if let Answer::Revalidated(entry) = answer {
            return self.cached.send_entry(entry, status, None, reply).await.map(Some);
        }
        self.cached.request.cache.set(Some(CacheStatus { ttl: Some(head.freshness.ttl(entry::now())), ..status }));
        self.cached.send_fill(head.response_at(entry::now()), cursor, reply).await.map(Some)
    }

    /// Lets the request ask the app itself, at the same time as all others that have waited.
    fn go_alone(&mut self) -> Option<Outcome> {
        self.waits_left = 0;
        None
    }

    /// Like `go_alone`, but first gives a complete response a moment to be stored. A 304 can then confirm it, and it
    /// cannot be stored after its own replacement.
    pub(super) async fn go_alone_once_stored(&mut self, fill: &Fill) -> Option<Outcome> {
        future::or(fill.ended(), runtime::sleep(DISK_TIMEOUT)).await;
        self.go_alone()
    }

    /// Sends the app's answer to the request that has caused it.
    async fn send_own(
        &self,
        own: OwnAnswer,
        cursor: Cursor,
        status: CacheStatus,
        reply: &mut impl Reply,
    ) -> Result<Outcome, RequestError> {
        match own {
            OwnAnswer::Error(error) => Err(error),
            OwnAnswer::File(head) => Ok(Outcome::SendFile(head)),
            OwnAnswer::Response(response, detail) => {
                self.cached.request.cache.set(Some(CacheStatus { is_stored: detail.is_none(), detail, ..status }));
                self.cached.send_fill(response, cursor, reply).await
            }
            OwnAnswer::Revalidated(entry, fields) => {
                let forward_status = Some(Status::NOT_MODIFIED);
                let status = CacheStatus { outcome: CacheOutcome::Revalidated, forward_status, ..status };
                self.cached.send_entry(&entry, status, Some(&fields), reply).await
            }
        }
    }
}

/// Waits for the answer while the client is there. The request that has started the fill gets its interim responses.
async fn answer_of(fill: &Fill, has_started: bool, reply: &mut impl Reply) -> TransferResult<Answer> {
    loop {
        let next = fill.changed.wait_for(|| match has_started.then(|| fill.take_interim()).flatten() {
            Some(interim) => Some(Ok(Err(interim))),
            None => fill.answer().map(|answer| Ok(Ok(answer))),
        });
        let abandoned = async {
            reply.abandoned().await;
            Err(TransferError::abandoned())
        };
        match future::or(next, abandoned).await? {
            Ok(answer) => return Ok(answer),
            Err(interim) => reply.interim(interim).await?,
        }
    }
}
