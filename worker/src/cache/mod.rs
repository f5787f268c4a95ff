//! The response cache (RFC 9111), which stands between the access checks and the exchange with an app.
//!
//! The disk is the store that all workers share, and the helper process of the `store` crate keeps its index.
//!
//! - A hot hit is answered here, from `memory`.
//! - `miss` handles every other request. It has a file loaded, joins or starts a `fill`, and serves stale responses.
//! - `policy` holds the rules, `key` the names, and `send` the conditions, ranges and compression.

mod describe;
mod entry;
mod fill;
mod helper;
mod key;
mod load;
mod memory;
mod miss;
mod policy;
mod purge;
mod send;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use conf::{Config, NamePatterns, Route, RouteCache};
use futures_lite::future;
use ipc::cache::{FileName, ToStore};
use nix::sys::resource::{Resource, getrlimit};

pub use self::{describe::describe, fill::Origin, purge::purges_of};
use self::{
    entry::Entry,
    fill::Fills,
    helper::{HELPER_TIMEOUT, Helper},
    load::Loads,
    memory::{BEFORE_SELECTION, Memory},
    policy::{Demands, Sender, Use, vary},
};
use crate::{
    message::{CacheOutcome, CacheStatus, Reply, Request, RequestError, Response, Uncached, coding::Coding},
    runtime::{self, Event, SingleFlight, Time, spawn},
    upstream,
};

/// The most descriptors that are kept, and the share of the process's limit that they may take.
const MAX_DESCRIPTORS: u64 = 1024;
const DESCRIPTOR_SHARE: u64 = 16;
/// How often an entry's hits are reported to the helper, and how long a report waits for those of other entries.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_DELAY: Duration = Duration::from_millis(20);
const MAX_REPORT: usize = 512;

/// What is left for the handler to do.
#[must_use]
pub enum Outcome {
    Served,
    /// Nothing has been sent. The request is to go to the app as if there were no cache.
    Pass,
    /// The app has answered with this head, whose `X-Accel-Redirect` names a file to send.
    SendFile(Box<Response>),
}

/// A request on a route with `cache`.
#[derive(Clone, Copy)]
pub struct CacheRequest<'a> {
    pub cache: &'static Cache,
    pub route: &'static Route,
    pub rules: &'static RouteCache,
    pub request: &'a Request,
}

/// One worker's side of the cache.
pub struct Cache {
    /// `server.cache_size`.
    max_size: u64,
    /// The distinct values of `cache.ignore_query`, under each of which a purged URL may be stored.
    ignored_queries: Vec<&'static NamePatterns>,
    memory: RefCell<Memory>,
    /// The buffer in which a hit builds its lookup key.
    lookup_key: RefCell<Vec<u8>>,
    loads: Loads,
    fills: Fills,
    compressions: SingleFlight<(FileName, u64, Coding), Arc<[u8]>>,
    /// The entries whose hits have yet to be reported.
    used: RefCell<Vec<FileName>>,
    helper: RefCell<Option<Rc<Helper>>>,
    helper_changed: Event,
    helper_changed_at: Cell<Time>,
    /// The id of the last fill or purge.
    last_id: Cell<u64>,
    invalidations: purge::Invalidations,
    is_suspended: Cell<bool>,
    is_draining: Cell<bool>,
}

impl Cache {
    pub fn new(config: &'static Config) -> Self {
        let mut ignored_queries = Vec::new();
        for rules in config.sites.iter().flat_map(|site| &site.routes).filter_map(|route| route.cache.as_ref()) {
            if !ignored_queries.contains(&&rules.settings.ignore_query) {
                ignored_queries.push(&rules.settings.ignore_query);
            }
        }
        let fd_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        Self {
            max_size: config.server.cache.size,
            ignored_queries,
            memory: RefCell::new(Memory::new(MAX_DESCRIPTORS.min(fd_limit / DESCRIPTOR_SHARE))),
            lookup_key: RefCell::default(),
            loads: Loads::default(),
            fills: Fills::default(),
            compressions: SingleFlight::new(),
            used: RefCell::default(),
            helper: RefCell::default(),
            helper_changed: Event::default(),
            helper_changed_at: Cell::new(runtime::now()),
            last_id: Cell::new(0),
            invalidations: purge::Invalidations::default(),
            is_suspended: Cell::new(false),
            is_draining: Cell::new(false),
        }
    }

    /// Closes the descriptors that no response is using.
    pub fn release(&self) {
        self.memory.borrow_mut().close_files();
    }

    /// Keeps nothing in memory from now on. A draining worker calls this, to leave the memory to new workers.
    pub fn disable(&self) {
        self.is_draining.set(true);
        self.memory.borrow_mut().clear();
    }

    /// Waits until the worker may exit: no client of another worker depends on its fills, and the responses that have
    /// just arrived have had a moment to be stored.
    pub async fn finish(&self) {
        self.fills.unfollowed().await;
        future::or(self.fills.stored(), runtime::sleep(HELPER_TIMEOUT)).await;
    }

    fn next_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    /// Returns the entry for a lookup key, if it is in memory and may be used.
    #[inline]
    fn in_memory(&'static self, key: &[u8]) -> Option<Rc<Entry>> {
        let entry = Rc::clone(self.memory.borrow().get(key)?);
        if !entry.is_intact() || self.invalidations.is_overdue(entry.name) {
            self.memory.borrow_mut().remove(entry.name);
            return None;
        }
        if entry.report_at.get() <= runtime::now() {
            self.note_use(&entry);
        }
        Some(entry)
    }

    #[cold]
    fn note_use(&'static self, entry: &Entry) {
        entry.report_at.set(runtime::now() + REPORT_INTERVAL);
        self.memory.borrow_mut().move_to_back(entry.name);
        self.used.borrow_mut().push(entry.name);
        let count = self.used.borrow().len();
        match count {
            1 => spawn(async {
                runtime::sleep(REPORT_DELAY).await;
                self.report_use();
            }),
            MAX_REPORT => self.report_use(),
            _ => {}
        }
    }

    fn report_use(&self) {
        let names = self.used.take();
        if !names.is_empty() {
            self.send_to_helper(&ToStore::Used(names));
        }
    }

    /// Makes sure that no request from now on gets what this worker knows of a file.
    fn forget(&self, name: FileName) {
        self.memory.borrow_mut().remove(name);
        self.loads.forget(name);
        self.fills.detach(name);
    }

    fn forget_all(&self) {
        self.memory.borrow_mut().clear();
        self.loads.forget_all();
        self.fills.detach_all();
    }
}

impl CacheRequest<'_> {
    /// Answers the request if the cache can. `origin` is called only if the app must be asked for the store's sake.
    pub async fn serve<O: Origin>(
        self,
        origin: impl Fn() -> O,
        reply: &mut impl Reply,
    ) -> Result<Outcome, RequestError> {
        let demands = match Demands::without_tokens(self.request, self.rules) {
            Ok(_) if upstream::logs_in_connection(self.request) => {
                return Ok(self.pass(CacheStatus::bypass(Uncached::ConnectionLogin)));
            }
            Ok(demands) => demands,
            Err(reason) => return Ok(self.pass(CacheStatus::bypass(reason))),
        };
        let complete = || demands.with_tokens(self.request, self.rules);
        let is_fresh = |entry: &Rc<Entry>| {
            let freshness = &entry.head.freshness;
            let sender = if Sender::Personal.may_share(freshness) { demands.sender } else { complete().sender };
            sender.may_share(freshness) && demands.judge(freshness, entry::now()) == Use::Fresh
        };
        match self.hot_entry().filter(is_fresh) {
            Some(entry) => self.send_entry(&entry, CacheStatus::new(CacheOutcome::Hit, None), None, reply).await,
            None => Box::pin(miss::serve(self, complete(), origin, reply)).await,
        }
    }

    /// Returns the variant that matches the request, if it is in memory.
    #[inline]
    fn hot_entry(self) -> Option<Rc<Entry>> {
        let mut key = self.cache.lookup_key.borrow_mut();
        key.clear();
        key::write(&mut key, self.rules, self.request);
        let primary = self.cache.in_memory(&key)?;
        if primary.head.vary.is_empty() {
            return Some(primary);
        }
        key.push(BEFORE_SELECTION);
        let start = key.len();
        vary::write_selection(&mut key, &primary.head.vary, self.request);
        if key[start..] == primary.head.selection { Some(primary) } else { self.cache.in_memory(&key) }
    }

    fn pass(self, status: CacheStatus) -> Outcome {
        self.request.cache.set(Some(status));
        Outcome::Pass
    }
}
