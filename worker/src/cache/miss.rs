//! A request that finds no fresh response in memory: it looks at the disk, and then joins or starts a fill.

use std::rc::Rc;

use futures_lite::future;
use ipc::cache::{Claim, FileName};

use super::{
    CacheRequest, Outcome,
    entry::{self, Entry, Head},
    fill::{self, Answer, Cursor, Fill, Origin, Own, Target},
    key,
    load::{DISK_TIMEOUT, Loaded},
    memory::BEFORE_SELECTION,
    policy::{self, Demands, Sender, Use, conditions::EVALUATED},
};
use crate::{
    message::{
        CacheOutcome, CacheStatus, Forward, Method, Reply, RequestError, Status, TransferError, TransferResult,
        Uncached,
    },
    runtime::{self, Time},
};

/// After waiting for this many fills in vain, a request asks the app itself.
const MAX_WAITS: usize = 4;

/// The state of one request's search.
struct Miss<'a> {
    cached: CacheRequest<'a>,
    demands: Demands,
    key: Rc<[u8]>,
    url: Rc<str>,
    primary: FileName,
    /// The head of another variant, whose `Vary` leads to this request's own.
    other_variant: Option<Rc<Head>>,
    /// How many more fills the request may wait for.
    waits_left: usize,
}

/// What the store holds for a request.
struct Found {
    /// The file that the response has, or will have.
    name: FileName,
    /// The stored response, if the request's sender may share it.
    entry: Option<Rc<Entry>>,
    looked_at: Time,
    forward: Forward,
}

pub async fn serve<O: Origin>(
    cached: CacheRequest<'_>,
    demands: Demands,
    origin: impl Fn() -> O,
    reply: &mut impl Reply,
) -> Result<Outcome, RequestError> {
    let CacheRequest { rules, request, .. } = cached;
    let (mut key, url) = (Vec::new(), key::url(request.authority(), &request.uri, &rules.settings.ignore_query));
    key::write(&mut key, rules, request);
    let primary = store::name::primary(&url, &key);
    let mut miss =
        Miss { cached, demands, key: key.into(), url: url.into(), primary, other_variant: None, waits_left: MAX_WAITS };
    // A request that waits for no other's fill gets its answer, so the loop ends.
    loop {
        if let Some(outcome) = miss.attempt(&origin, reply).await? {
            return Ok(outcome);
        }
    }
}

impl Miss<'_> {
    /// Returns `None` if the request has waited for a fill that has nothing for it.
    async fn attempt<O: Origin>(
        &mut self,
        origin: &impl Fn() -> O,
        reply: &mut impl Reply,
    ) -> Result<Option<Outcome>, RequestError> {
        let CacheRequest { cache, request, .. } = self.cached;
        let cached = self.cached;
        let bypass = |reason| Ok(Some(cached.pass(CacheStatus::bypass(reason))));
        if cache.invalidations.is_overdue(self.primary) {
            return bypass(Uncached::Unavailable);
        }
        let is_personal = self.demands.sender != Sender::Anonymous;
        // This fill may end during the look at the disk, and be in neither place.
        let earlier = cache.fills.joinable(self.primary, is_personal).filter(|fill| fill.is_complete());
        let Some(found) = self.find().await else { return bypass(Uncached::Unavailable) };
        if earlier.is_some_and(|fill| fill.has_ended.get()) && found.entry.is_none() && self.waits_left > 0 {
            self.waits_left -= 1;
            return Ok(None);
        }
        let claim = Claim { is_personal, looked_at: found.looked_at };
        let running = cache.fills.joinable(found.name, is_personal);
        let can_fill = policy::can_fill(&request.fields);
        let can_start = can_fill && cache.fills.has_room();

        let is_replaced = self.waits_left > 0 && running.as_ref().is_some_and(|fill| fill.is_complete());
        let usable = found.entry.as_ref().map(|it| (it, self.demands.judge(&it.head.freshness, entry::now())));
        let outcome = match usable {
            // Its replacement has arrived, and is only being stored.
            _ if is_replaced => None,
            Some((_, Use::Fresh)) => Some(CacheOutcome::Hit),
            Some((_, Use::Stale)) => Some(CacheOutcome::Stale),
            _ => None,
        };
        if let (Some(outcome), Some((entry, _))) = (outcome, usable) {
            if outcome == CacheOutcome::Stale && running.is_none() && can_start && !self.demands.only_if_cached {
                fill::start(self.cached, self.target(&found), Some(claim), origin());
            }
            return self.cached.send_entry(entry, CacheStatus::new(outcome, None), None, reply).await.map(Some);
        }

        let status = CacheStatus::new(CacheOutcome::Miss, Some(found.forward));
        request.cache.set(Some(status));
        let is_private = cache.fills.is_marked_private(found.name, is_personal);
        let collapses = self.waits_left > 0 && !is_private;
        match running {
            // The response must be validated for each use.
            Some(fill) if is_replaced && is_private => return Ok(self.go_alone_once_stored(&fill).await),
            Some(fill) if collapses && (is_replaced || !self.demands.only_if_cached) => {
                return self.wait_for(&fill, false, status, reply).await;
            }
            _ => {}
        }
        if self.demands.only_if_cached {
            return Err(Status::GATEWAY_TIMEOUT.into());
        }
        // Fetching the whole body would be a waste for these, unless it can be stored.
        let wants_less = request.method == Method::Head || is_private && request.fields.has_any(&EVALUATED);
        if wants_less && found.entry.is_none() {
            return Ok(Some(Outcome::Pass));
        }
        if !can_start {
            return bypass(if can_fill { Uncached::Unavailable } else { Uncached::Unkeyed });
        }
        let fill = fill::start(self.cached, self.target(&found), collapses.then_some(claim), origin());
        self.wait_for(&fill, true, status, reply).await
    }

    /// Looks for the request's variant in memory and on the disk. Returns `None` if the store cannot be read.
    async fn find(&self) -> Option<Found> {
        let CacheRequest { cache, rules, request, .. } = self.cached;
        let (mut name, mut forward) = (self.primary, Forward::UriMiss);
        let mut loaded = cache.load(name, &self.key, &rules.settings).await;
        let primary = if let Loaded::Entry(entry) = &loaded { Some(&entry.head) } else { self.other_variant.as_ref() };
        if let Some(primary) = primary
            && let selection = primary.selection_of(request)
            && selection != primary.selection
        {
            (name, forward) = (store::name::variant(name, &selection), Forward::VaryMiss);
            loaded = cache.load(name, &[&self.key[..], &selection].join(&BEFORE_SELECTION), &rules.settings).await;
        }
        let (entry, looked_at) = match loaded {
            Loaded::Unavailable => return None,
            Loaded::Missing(looked_at) => return Some(Found { name, entry: None, looked_at, forward }),
            Loaded::Entry(entry) => (Rc::clone(&entry), entry.loaded_at),
        };
        let may_share = self.demands.sender.may_share(&entry.head.freshness);
        let forward =
            if may_share && entry.head.freshness.ttl(entry::now()) < 0 { Forward::Stale } else { Forward::Request };
        Some(Found { name, entry: may_share.then_some(entry), looked_at, forward })
    }

    fn target(&self, found: &Found) -> Target {
        let (key, url) = (Rc::clone(&self.key), Rc::clone(&self.url));
        Target { name: found.name, key, url, sender: self.demands.sender, stale: found.entry.clone() }
    }

    /// Waits for a fill's head, and sends its response if the request may have it.
    async fn wait_for(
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
            let forward_status = if let Some(Own::Response(response, _)) = &own { Some(response.status) } else { None };
            let status = CacheStatus { outcome: CacheOutcome::Stale, forward_status, ..status };
            return self.cached.send_entry(&entry, status, None, reply).await.map(Some);
        }
        if let Some(own) = own {
            return self.send_own(own, cursor, status, reply).await.map(Some);
        }

        self.waits_left = self.waits_left.saturating_sub(1);
        let head = match &answer {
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
        match self.demands.sender.may_share(&head.freshness) {
            true if is_usable => {}
            true if fill.was_complete.get() => return Ok(self.go_alone_once_stored(fill).await),
            _ => return Ok(self.go_alone()),
        }
        fill.has_hit.set(true);
        let status = match fill.was_complete.get() || !has_waited && fill.is_complete() {
            true => CacheStatus::new(CacheOutcome::Hit, None),
            false => CacheStatus { outcome: CacheOutcome::Hit, is_collapsed: true, ..status },
        };
        if let Answer::Revalidated(entry) = &answer {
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

    /// Like `go_alone`, but first gives a complete response a moment to be stored, so that a 304 can confirm it.
    async fn go_alone_once_stored(&mut self, fill: &Fill) -> Option<Outcome> {
        future::or(fill.ended(), runtime::sleep(DISK_TIMEOUT)).await;
        self.go_alone()
    }

    /// Sends the app's answer to the request that has caused it.
    async fn send_own(
        &self,
        own: Own,
        cursor: Cursor,
        status: CacheStatus,
        reply: &mut impl Reply,
    ) -> Result<Outcome, RequestError> {
        match own {
            Own::Error(error) => Err(error),
            Own::File(head) => Ok(Outcome::SendFile(head)),
            Own::Response(response, detail) => {
                self.cached.request.cache.set(Some(CacheStatus { is_stored: detail.is_none(), detail, ..status }));
                self.cached.send_fill(response, cursor, reply).await
            }
            Own::Revalidated(entry, fields) => {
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
