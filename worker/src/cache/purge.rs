//! Asks the helper for purges: those of `turnpike purge` and of a `purge` route, and the invalidations that unsafe
//! methods cause (RFC 9111 section 4.4).

use std::{cell::Cell, rc::Rc, time::Duration};

use futures_lite::future;
use ipc::cache::{FromStore, Purge, PurgeOutcome, ToStore};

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

/// The count of invalidations in flight.
#[derive(Default)]
pub struct Invalidations {
    running: Cell<usize>,
    has_overflowed: Cell<bool>,
}

/// Returns what a request to a `purge` route names: the tags in its headers, else its URL, which is a prefix if it ends
/// in `*`.
pub fn purges_of(request: &Request) -> Vec<Purge> {
    let (tags, url) = (policy::tags(&request.fields), format!("{}{}", request.authority(), request.target().as_str()));
    match url.strip_suffix('*') {
        _ if !tags.is_empty() => tags.into_iter().map(Purge::Tag).collect(),
        Some(prefix) => vec![Purge::Prefix(prefix.into())],
        None => vec![Purge::Url(url)],
    }
}

impl Cache {
    /// Carries out purges whose URLs are as someone has typed them. Returns once no worker can serve what they name.
    pub async fn purge(&self, typed: Vec<Purge>) -> PurgeOutcome {
        let mut purges = Vec::new();
        for purge in typed {
            let split = |text| {
                key::split_url(text).ok_or_else(|| format!("{text:?} is not a URL such as https://example.com/a"))
            };
            match &purge {
                Purge::Url(text) => split(text).map(|(authority, uri)| self.add_url(&mut purges, authority, &uri))?,
                Purge::Prefix(text) => {
                    let (authority, uri) = split(text)?;
                    purges.push(Purge::Prefix(key::url(authority, &uri, &Default::default())));
                }
                Purge::Tag(_) | Purge::All => purges.push(purge),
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
    /// or slow, it returns sooner, and the work goes on in the background.
    pub async fn invalidate(&'static self, request: &Request, response: &Fields) {
        let mut purges = Vec::new();
        self.add_url(&mut purges, request.authority(), &request.uri);
        for reference in [Name::Location, Name::ContentLocation].into_iter().filter_map(|name| response.get(name)) {
            if let Some(uri) = key::resolve(&Uri::escape_non_utf8(reference), request) {
                self.add_url(&mut purges, request.authority(), &uri);
            }
        }
        let Invalidations { running, has_overflowed } = &self.invalidations;
        if running.get() >= MAX_INVALIDATIONS {
            return has_overflowed.set(true);
        }
        running.update(|count| count + 1);
        let done = Rc::new((Cell::new(false), Event::default()));
        spawn({
            let done = Rc::clone(&done);
            async move {
                if let Err(reason) = self.run_purges(purges).await {
                    log!(Warn, "cannot invalidate a cached response: {reason}");
                }
                done.0.set(true);
                done.1.notify();
                running.update(|count| count - 1);
                if has_overflowed.take() {
                    _ = self.run_purges(vec![Purge::All]).await;
                }
            }
        });
        if self.helper().await.is_some_and(|helper| !helper.is_lagging.get()) {
            future::or(done.1.wait_until(|| done.0.get()), runtime::sleep(HELPER_TIMEOUT)).await;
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
