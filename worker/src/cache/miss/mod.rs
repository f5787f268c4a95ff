//! A request that finds no fresh response in memory: it looks at the disk, and then joins or starts a fill.

mod wait;

use std::rc::Rc;

use ipc::cache::{Claim, FileName};

use super::{
    CacheRequest, Outcome,
    entry::{self, Entry, Head},
    fill::{self, Origin, Target},
    key,
    load::Loaded,
    memory::BEFORE_SELECTION,
    policy::{self, Demands, Use, conditions::EVALUATED},
};
use crate::{
    message::{CacheOutcome, CacheStatus, Forward, Method, Reply, RequestError, Status, Uncached},
    runtime::Time,
};

/// The most fills that a request waits for without a usable response. It then asks the app itself.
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
        let is_personal = self.demands.sender.is_personal();
        let Some(found) = self.find().await else { return bypass(Uncached::Unavailable) };
        let claim = Claim { is_personal, looked_at: found.looked_at };
        let running = cache.fills.joinable(found.name, is_personal);
        let can_fill = policy::can_fill(&request.fields);
        let can_start = can_fill && cache.fills.has_room();

        // A stored response is not used once its replacement has arrived, and is only being stored.
        let is_replaced = self.waits_left > 0 && running.as_ref().is_some_and(|fill| fill.is_complete());
        if let Some(entry) = found.entry.as_ref().filter(|_| !is_replaced)
            && let Some(outcome) = self.outcome_of_using(entry)
        {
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
        // A HEAD, a range or a conditional request may not need the whole body, so fetching it pays only if it is stored.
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

    /// Returns `None` if the request may not have this response before the app has validated it.
    fn outcome_of_using(&self, entry: &Entry) -> Option<CacheOutcome> {
        match self.demands.judge(&entry.head.freshness, entry::now()) {
            Use::Fresh => Some(CacheOutcome::Hit),
            Use::Stale => Some(CacheOutcome::Stale),
            Use::Validate => None,
        }
    }

    /// Looks for the request's variant in memory and on the disk. Returns `None` if the store cannot be read.
    async fn find(&self) -> Option<Found> {
        let (mut name, mut forward) = (self.primary, Forward::UriMiss);
        let mut loaded = self.load(name, &self.key).await;
        let primary = if let Loaded::Entry(entry) = &loaded { Some(&entry.head) } else { self.other_variant.as_ref() };
        if let Some(primary) = primary
            && let selection = primary.selection_of(self.cached.request)
            && selection != primary.selection
        {
            (name, forward) = (store::name::variant(name, &selection), Forward::VaryMiss);
            loaded = self.load(name, &[&self.key[..], &selection].join(&BEFORE_SELECTION)).await;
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

    /// Loads one file. A complete fill may be stored while the disk is read, which first detaches and then ends it. It
    /// cannot be joined then, and the read may have found the file that it replaced, or none, so the read is repeated.
    async fn load(&self, name: FileName, key: &[u8]) -> Loaded {
        let CacheRequest { cache, rules, .. } = self.cached;
        let is_personal = self.demands.sender.is_personal();
        let complete = cache.fills.joinable(name, is_personal).filter(|fill| fill.is_complete());
        let loaded = cache.load(name, key, &rules.settings).await;
        match complete.is_some_and(|fill| fill.is_detached() || fill.has_ended.get()) {
            true => cache.load(name, key, &rules.settings).await,
            false => loaded,
        }
    }

    fn target(&self, found: &Found) -> Target {
        let (key, url) = (Rc::clone(&self.key), Rc::clone(&self.url));
        Target { name: found.name, key, url, sender: self.demands.sender, stale: found.entry.clone() }
    }
}
