//! A fill: one response on its way from the app to the store, which any number of requests read as it arrives.
//!
//! A fill is a task of its own, so it outlives the client that caused it. It first claims its file from the helper. It
//! then either *leads*, which is to ask the app (`lead`) and write the file (`write`), or *follows* the fill of
//! another worker (`share`).

mod body;
mod lead;
mod share;
mod table;
mod write;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
};

use conf::{CacheSettings, Route};
use ipc::cache::{Claim, ClaimOutcome, FileName, FromStore, ToStore};

use self::body::Body;
pub use self::{body::Cursor, share::share, table::Fills};
use super::{
    Cache, CacheRequest,
    entry::{Entry, Head},
    helper::{HELPER_TIMEOUT, Helper},
    key,
    policy::{Sender, conditions::EVALUATED, vary},
};
use crate::{
    message::{Fields, Method, Name, Reply, Request, RequestError, Response, Uncached, Uri},
    runtime::{Event, spawn},
};

/// The way to a route's app, which the handler provides.
pub trait Origin: 'static {
    /// Sends a request with no body to the app, and its response to `reply`. Returns the app's head instead if that asks
    /// for a file to be sent.
    async fn fetch(&self, request: &Request, reply: &mut impl Reply) -> Result<Option<Box<Response>>, RequestError>;
}

/// The response that a fill is to fetch and store.
pub struct Target {
    pub name: FileName,
    pub key: Rc<[u8]>,
    pub url: Rc<str>,
    pub sender: Sender,
    /// The stored response that the fill is to confirm or replace.
    pub stale: Option<Rc<Entry>>,
}

/// What a fill has for the requests that wait for it.
#[derive(Clone)]
pub enum Answer {
    /// A response that may be shared, whose body follows.
    Streaming(Rc<Head>),
    /// The stale response, which the app has confirmed.
    Revalidated(Rc<Entry>),
    /// A response that only the request which caused it may get.
    Private,
    /// An error of the app, or of the way to it.
    Failed,
    /// The fill has no response, but the store may have the response now.
    Retry,
}

/// What a fill has for the request whose fields the app got.
pub enum OwnAnswer {
    /// The app's head as it came, and why it is not stored.
    Response(Response, Option<Uncached>),
    /// The confirmed response, and the fields of the 304 that nobody else may get.
    Revalidated(Rc<Entry>, Fields),
    File(Box<Response>),
    Error(RequestError),
}

/// The state that a fill's task shares with its readers.
pub struct Fill {
    id: u64,
    cache: &'static Cache,
    route: &'static Route,
    settings: &'static CacheSettings,
    pub target: Target,
    has_claim: bool,
    /// The helper that knows of this fill. It is `None` once the fill has ended there.
    helper: RefCell<Option<Rc<Helper>>>,
    answer: RefCell<Option<Answer>>,
    own: RefCell<Option<OwnAnswer>>,
    /// The copy of the request that has gone to the app.
    sent: RefCell<Option<Rc<Request>>>,
    interim: RefCell<VecDeque<Response>>,
    body: Rc<Body>,
    is_detached: Cell<bool>,
    /// Whether the whole response had reached another worker before this fill asked for it.
    pub was_complete: Cell<bool>,
    /// Whether a second request has used the response, which protects it from eviction as any hit does.
    pub has_hit: Cell<bool>,
    /// Whether the response has been stored or given up.
    pub has_ended: Cell<bool>,
    /// Notified of an interim response, of the answer, and of the end.
    pub changed: Event,
}

/// Starts a fill. With a `claim`, other requests can wait for its head, and it may follow another worker's.
pub fn start(cached: CacheRequest<'_>, target: Target, claim: Option<Claim>, origin: impl Origin) -> Rc<Fill> {
    let CacheRequest { cache, route, rules, request } = cached;
    let helper = cache.helper.borrow().clone().filter(|helper| !helper.is_lagging.get());
    let fill = Rc::new(Fill {
        id: cache.next_id(),
        cache,
        route,
        settings: &rules.settings,
        target,
        has_claim: claim.is_some(),
        helper: RefCell::new(helper),
        answer: RefCell::default(),
        own: RefCell::default(),
        sent: RefCell::default(),
        interim: RefCell::default(),
        body: Rc::default(),
        is_detached: Cell::new(false),
        was_complete: Cell::new(false),
        has_hit: Cell::new(false),
        has_ended: Cell::new(false),
        changed: Event::default(),
    });
    cache.fills.insert(&fill);
    spawn(Rc::clone(&fill).run(request_for_all(request, &rules.settings), claim, origin));
    fill
}

/// Copies a request without what the key leaves out and the cache does itself, so that the response suits everyone.
fn request_for_all(request: &Request, settings: &CacheSettings) -> Request {
    let mut copy = request.copy();
    copy.head.method = Method::Get;
    copy.head.fields.retain(|field| !EVALUATED.iter().any(|name| field.is_like(name.as_str())));
    copy.head.fields.remove(Name::Expect);
    // An app may redirect `EXAMPLE.com` to `example.com`, which under their shared key would be a loop.
    if request.authority().contains(|letter: char| letter.is_ascii_uppercase()) {
        copy.head.fields.set(Name::Host, request.authority().to_ascii_lowercase());
    }
    vary::reduce_codings(&mut copy.head.fields);
    for uri in [&mut copy.head.uri].into_iter().chain(&mut copy.rewritten).filter(|_| !settings.ignore_query.is_empty())
    {
        if let Ok(reduced) = Uri::parse(&key::without_ignored(uri, &settings.ignore_query)) {
            *uri = reduced;
        }
    }
    copy
}

impl Fill {
    pub fn answer(&self) -> Option<Answer> {
        self.answer.borrow().clone()
    }

    /// Whether the whole of a shared response has arrived.
    pub fn is_complete(&self) -> bool {
        match self.answer() {
            Some(Answer::Streaming(_)) => self.body.is_complete(),
            answer => matches!(answer, Some(Answer::Revalidated(_))),
        }
    }

    /// Whether the helper has had this worker forget the fill's file, as it does for a purge.
    pub fn is_detached(&self) -> bool {
        self.is_detached.get()
    }

    /// Waits until the response has been stored or given up.
    pub async fn ended(&self) {
        self.changed.wait_until(|| self.has_ended.get()).await;
    }

    /// Returns a reader at the start of the body. Call it before waiting, or that start may be gone.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(&self.body)
    }

    pub fn take_interim(&self) -> Option<Response> {
        self.interim.borrow_mut().pop_front()
    }

    /// Takes the app's answer to `request`, and notes the upstream for its log. A fill that follows has none.
    pub fn take_own(&self, request: &Request) -> Option<OwnAnswer> {
        request.upstream.replace(self.sent.borrow().as_ref()?.upstream.borrow().clone());
        self.own.take()
    }

    async fn run(self: Rc<Self>, request: Request, claim: Option<Claim>, origin: impl Origin) {
        self.body.charge_to_running_task();
        let begin = ToStore::Begin { fill: self.id, name: self.target.name, url: (*self.target.url).into(), claim };
        let helper = self.helper.borrow().clone();
        let claimed = match (helper, claim) {
            (Some(helper), Some(_)) => {
                let accept = |(message, socket)| match message {
                    FromStore::Claimed(_, outcome) => Some((outcome, socket)),
                    _ => None,
                };
                helper.call(self.id, &begin, HELPER_TIMEOUT, accept).await
            }
            (helper, _) => helper.map(|helper| helper.send(&begin)).and(None),
        };
        match claimed {
            Some((ClaimOutcome::Retry, _)) => {}
            Some((ClaimOutcome::Follow, Some(socket))) => self.follow(socket).await,
            _ => self.lead(request, origin).await,
        }
        self.close();
        self.body.fail();
        self.set_answer(Answer::Retry, None);
        self.has_ended.set(true);
        self.changed.notify();
        self.cache.fills.remove(&self);
    }

    /// Publishes the answer, unless there is one.
    fn set_answer(&self, answer: Answer, own: Option<OwnAnswer>) {
        if self.answer.borrow().is_none() {
            if !matches!(answer, Answer::Streaming(_) | Answer::Revalidated(_)) {
                self.close();
            }
            self.answer.replace(Some(answer));
            self.own.replace(own);
            self.changed.notify();
        }
    }

    /// Takes no more readers, stores nothing, and gives up the claim. The readers so far still get the whole body.
    fn close(&self) {
        self.cache.fills.close(self);
        self.body.stop_retaining();
        self.helper.take().into_iter().for_each(|helper| helper.send(&ToStore::End(self.id)));
    }

    fn is_personal(&self) -> bool {
        self.target.sender.is_personal()
    }
}
