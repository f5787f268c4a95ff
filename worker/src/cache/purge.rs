//! Asks the helper for purges: those of `turnpike purge` and of a `purge` route, and the invalidations that unsafe
//! methods cause (RFC 9111 section 4.4).

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use futures_lite::future;
use ipc::cache::{FileName, FromStore, Purge, PurgeOutcome, ToStore};

use super::{Cache, helper::HELPER_TIMEOUT, key, policy};
use crate::{
    log::log,
    message::{Fields, Name, Request, Uri},
    runtime::{self, Event, spawn},
};

/// How long a purge may take, and how much of that it may wait for a helper to start.
const PURGE_TIMEOUT: Duration = Duration::from_secs(140);
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// The most invalidations in flight. Further ones are made up for by one purge of everything.
const MAX_INVALIDATIONS: usize = 16 << 10;

/// The invalidations in flight.
#[derive(Default)]
pub struct Invalidations {
    running: Cell<usize>,
    has_overflowed: Cell<bool>,
    /// The hash of each URL whose client has had its response before the helper was done, with the invalidation's id.
    overdue: RefCell<BTreeSet<(u64, u64)>>,
}

impl Invalidations {
    /// Whether the file should be gone by now. Requests for its URL must then bypass the cache.
    #[inline]
    pub fn is_overdue(&self, name: FileName) -> bool {
        let overdue = self.overdue.borrow();
        !overdue.is_empty() && overdue.range((name.url, 0)..=(name.url, u64::MAX)).next().is_some()
    }
}

/// Returns what a request to a `purge` route names: the tags in its headers, else its URL.
pub fn purges_of(request: &Request) -> Vec<Purge> {
    let (tags, url) = (policy::tags(&request.fields), format!("{}{}", request.authority(), request.target().as_str()));
    if tags.is_empty() { vec![Purge::Url(url)] } else { tags.into_iter().map(Purge::Tag).collect() }
}

impl Cache {
    /// Carries out purges as someone has typed them, in which a final `*` makes a URL a prefix. Returns once no worker can
    /// serve what they name.
    pub async fn purge(&self, typed: Vec<Purge>) -> PurgeOutcome {
        let mut purges = Vec::new();
        for purge in typed {
            let split = |text| {
                key::split_url(text).ok_or_else(|| format!("{text:?} is not a URL such as https://example.com/a"))
            };
            match &purge {
                Purge::Url(text) if !text.ends_with('*') => {
                    split(text).map(|(authority, uri)| self.add_url(&mut purges, authority, &uri))?;
                }
                Purge::Url(text) | Purge::Prefix(text) => {
                    let (authority, uri) = split(text.strip_suffix('*').unwrap_or(text))?;
                    purges.push(Purge::Prefix(key::url(authority, &uri, &Default::default())));
                }
                Purge::Tag(text) if text.trim().is_empty() => return Err("a tag cannot be empty".into()),
                Purge::Tag(text) => purges.extend(text.split_ascii_whitespace().map(|tag| Purge::Tag(tag.into()))),
                Purge::All => purges.push(purge),
            }
        }
        // With no route that caches, there is no helper and nothing to serve.
        if self.ignored_queries.is_empty() {
            return Ok(0);
        }
        let absent = async {
            runtime::sleep(START_TIMEOUT).await;
            self.helper_changed.wait_until(|| self.helper.borrow().is_none()).await;
            Err("the cache helper is not running; the error log says why".into())
        };
        future::or(self.run_purges(purges), absent).await
    }

    /// Invalidates the URL of an unsafe request that has succeeded, and those of the same host that `response` names.
    ///
    /// This returns when that is done, so the client's next request cannot get the old response. If the helper is away
    /// or slow, it returns sooner, and this worker bypasses the cache for them until the helper has caught up.
    pub async fn invalidate(&'static self, request: &Request, response: &Fields) {
        let mut purges = Vec::new();
        self.add_url(&mut purges, request.authority(), &request.uri);
        for reference in [Name::Location, Name::ContentLocation].into_iter().filter_map(|name| response.get(name)) {
            if let Some(uri) = key::resolve(&Uri::escape_non_utf8(reference), request) {
                self.add_url(&mut purges, request.authority(), &uri);
            }
        }
        if self.invalidations.running.get() >= MAX_INVALIDATIONS {
            return self.invalidations.has_overflowed.set(true);
        }
        self.invalidations.running.update(|count| count + 1);
        let release = Rc::new((Cell::new(false), Event::default()));
        let (is_released, released) = &*Rc::clone(&release);
        spawn(self.run_invalidation(purges, move || {
            release.0.set(true);
            release.1.notify();
        }));
        released.wait_until(|| is_released.get()).await;
    }

    /// Runs in a task of its own, since the client may leave. Calls `release` once the client may have its response.
    async fn run_invalidation(&self, purges: Vec<Purge>, release: impl Fn()) {
        let Invalidations { running, has_overflowed, overdue } = &self.invalidations;
        let hash = |purge: &Purge| if let Purge::Url(url) = purge { Some(store::name::url(url)) } else { None };
        let urls: Vec<_> = purges.iter().filter_map(hash).collect();
        let id = self.next_id();
        let give_up_waiting = async {
            if self.helper().await.is_some_and(|helper| !helper.is_lagging.get()) {
                runtime::sleep(HELPER_TIMEOUT).await;
            }
            overdue.borrow_mut().extend(urls.iter().map(|&url| (url, id)));
            release();
            future::pending().await
        };
        if let Err(reason) = future::or(self.run_purges(purges), give_up_waiting).await {
            log!(Warn, "cannot invalidate a cached response: {reason}");
        }
        urls.iter().for_each(|&url| _ = overdue.borrow_mut().remove(&(url, id)));
        release();
        running.update(|count| count - 1);
        if has_overflowed.take() {
            _ = self.run_purges(vec![Purge::All]).await;
        }
    }

    /// Adds the URL in each form that a route may have stored it under.
    fn add_url(&self, purges: &mut Vec<Purge>, authority: &str, uri: &Uri) {
        for purge in self.ignored_queries.iter().map(|ignored| Purge::Url(key::url(authority, uri, ignored))) {
            if !purges.contains(&purge) {
                purges.push(purge);
            }
        }
    }

    /// Sends purges to the helper, and again to its successor if it dies. Waits without limit for one to start.
    async fn run_purges(&self, purges: Vec<Purge>) -> PurgeOutcome {
        let id = self.next_id();
        let (message, deadline) = (ToStore::Purge { id, purges }, runtime::now() + PURGE_TIMEOUT);
        loop {
            let helper = self.helper_changed.wait_for(|| self.helper.borrow().clone()).await;
            let accept = |(answer, _)| if let FromStore::Purged(_, outcome) = answer { Some(outcome) } else { None };
            match helper.call(id, &message, PURGE_TIMEOUT, accept).await {
                Some(outcome) => return outcome,
                None if runtime::now() >= deadline => return Err("the cache helper has not finished in time".into()),
                None => {}
            }
        }
    }
}
