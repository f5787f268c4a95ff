//! A request in flight: its head, its client, and what each step of the pipeline has learned about it.

use std::{
    cell::{Cell, OnceCell, RefCell},
    ops::{Deref, Range},
    rc::Rc,
    time::Duration,
};

use conf::{Route, Site};

use super::{Affinity, CacheStatus, Client, Fields, Name, RequestHead, Status, Uri};

/// A request on its way through the pipeline. It dereferences to its head, for reading only.
#[derive(Debug)]
pub struct Request {
    pub head: RequestHead,
    pub client: Client,

    // Set by routing.
    pub site: Option<&'static Site>,
    pub route: Option<&'static Route>,
    /// The groups of the route's `regex`, from the first on, as ranges of the decoded path.
    pub captures: Vec<Range<usize>>,
    /// The target after the route's `rewrite` or `strip_prefix`.
    pub rewritten: Option<Uri>,
    /// What the response must say about HTTP/3.
    pub alt_svc: Option<AltSvc>,

    // Set by the access checks.
    /// The routes of aliases whose guards the request has passed. See `access::guard`.
    pub passed_routes: Vec<&'static Route>,
    /// The user that `basic_auth` has authenticated.
    pub user: Option<String>,
    /// The `Set-Cookie` fields of the `forward_auth` service, which are added to the response.
    pub cookies_to_set: Option<Box<Fields>>,

    // Set while a handler runs.
    pub upstream: RefCell<Option<UpstreamLogInfo>>,
    pub cache: Cell<Option<CacheStatus>>,
    id: OnceCell<[u8; 32]>,
}

/// The `Alt-Svc` header of a response (RFC 7838).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AltSvc {
    /// The site is served over HTTP/3 too.
    Http3,
    /// The client must forget that it was.
    Clear,
}

/// The last server that a request was sent to, for the log.
#[derive(Debug, Clone)]
pub struct UpstreamLogInfo {
    pub address: Rc<str>,
    /// The server's status, or `None` if it did not respond.
    pub status: Option<Status>,
    /// The time until the response head came, or the attempt failed.
    pub duration: Duration,
}

impl Request {
    #[inline]
    pub fn new(head: RequestHead, client: Client) -> Self {
        Self {
            head,
            client,
            site: None,
            route: None,
            captures: Vec::new(),
            rewritten: None,
            alt_svc: None,
            passed_routes: Vec::new(),
            user: None,
            cookies_to_set: None,
            upstream: RefCell::new(None),
            cache: Cell::new(None),
            id: OnceCell::new(),
        }
    }

    /// Copies all that the request to the app is built from, for work that may outlive the client's connection.
    pub fn copy(&self) -> Self {
        // The id is made now, so that both have the same.
        self.id();
        Self {
            site: self.site,
            route: self.route,
            captures: self.captures.clone(),
            rewritten: self.rewritten.clone(),
            user: self.user.clone(),
            id: self.id.clone(),
            ..Self::new(self.head.clone(), Client { affinity: Affinity::default(), ..self.client.clone() })
        }
    }

    /// Returns the target that the action works on: `uri` after any rewrite.
    pub fn target(&self) -> &Uri {
        self.rewritten.as_ref().unwrap_or(&self.uri)
    }

    /// Returns the id that a trusted peer gave the request, or else 32 hex digits that are unique but no secret.
    pub fn id(&self) -> &[u8] {
        let given = self
            .fields
            .get(Name::XRequestId)
            .filter(|id| !id.is_empty() && self.client.trusts_header(Name::XRequestId.as_str()));
        given.unwrap_or_else(|| self.id.get_or_init(random_id))
    }
}

/// Returns 32 random hex digits, which are computed eight at a time in the bytes of a word.
fn random_id() -> [u8; 32] {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let (first, second) = (fastrand::u64(..), fastrand::u64(..));
    let mut id = [0; 32];
    for (digits, random) in id.as_chunks_mut().0.iter_mut().zip([first, first >> 4, second, second >> 4]) {
        let nibbles = random & (15 * ONES);
        let is_letter = (nibbles + 6 * ONES) >> 4 & ONES;
        *digits = (nibbles + u64::from(b'0') * ONES + is_letter * u64::from(b'a' - 10 - b'0')).to_le_bytes();
    }
    id
}

impl Deref for Request {
    type Target = RequestHead;

    fn deref(&self) -> &RequestHead {
        &self.head
    }
}
