//! What a request asks of the cache, and whether it may belong to a user.

use conf::{Placeholder, RouteCache};

use super::{
    cookies,
    directives::Directives,
    freshness::{Freshness, has_pragma},
};
use crate::message::{Field, Fields, Method, Name, RequestHead, Uncached};

/// A header with one of these words in its name is taken for a credential, as `X-Api-Key` and `X-Auth-Token` are.
const CREDENTIAL_WORDS: &[&str] = &[
    "apikey",
    "auth",
    "authorization",
    "credential",
    "email",
    "jwt",
    "key",
    "password",
    "secret",
    "session",
    "signature",
    "token",
    "user",
    "userid",
    "username",
];
/// The headers that have such a word, and that browsers send for everyone.
const NOT_CREDENTIALS: [&str; 2] = ["User-Agent", "Sec-Fetch-User"];

/// The headers by which frameworks let a GET stand for another method.
const METHOD_OVERRIDES: [&str; 3] = ["X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"];

/// How much a request says about who has sent it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sender {
    #[default]
    Anonymous,
    /// The request has a token, or a cookie that the route has not declared harmless.
    Personal,
    /// The request has `Authorization`.
    Authorized,
}

impl Sender {
    /// Whether the app may tailor its response to this sender.
    pub fn is_personal(self) -> bool {
        self != Self::Anonymous
    }

    /// Whether this sender may get a stored response, and have its own stored. The less anonymous it is, the more
    /// clearly the app must have said that the response is for everyone.
    #[inline]
    pub fn may_share(self, freshness: &Freshness) -> bool {
        match self {
            Self::Anonymous => true,
            Self::Personal => freshness.is_explicit && freshness.lifetime > 0,
            Self::Authorized => freshness.is_explicit && freshness.lifetime > 0 && freshness.is_public,
        }
    }
}

/// How a stored response can serve a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Fresh,
    /// The response is stale, and may be served while it is revalidated in the background.
    Stale,
    /// The app must confirm or replace it first.
    Validate,
}

/// The request's directives (RFC 9111 section 5.2.1), and its sender.
#[derive(Debug, Clone, Copy, Default)]
pub struct Demands {
    pub sender: Sender,
    pub only_if_cached: bool,
    max_age: Option<u64>,
    min_fresh: u64,
    max_stale: u64,
    stale_if_error: u64,
}

impl Demands {
    /// Fails if the request must bypass the cache.
    pub fn of(request: &RequestHead, route: &RouteCache) -> Result<Self, Uncached> {
        Self::without_tokens(request, route).map(|demands| demands.with_tokens(request, route))
    }

    /// Completes the result of `without_tokens`: a header that looks like a credential makes the sender personal.
    pub fn with_tokens(mut self, request: &RequestHead, route: &RouteCache) -> Self {
        let is_keyed =
            |field: Field<'_>| route.keyed.iter().any(|it| matches!(it, Placeholder::Header(it) if field.is(it)));
        if self.sender == Sender::Anonymous && request.fields.iter().any(|it| is_credential(it) && !is_keyed(it)) {
            self.sender = Sender::Personal;
        }
        self
    }

    /// Like `of`, but does not search all headers for tokens. That is enough for a response that a personal sender
    /// may share too.
    #[inline]
    pub fn without_tokens(request: &RequestHead, route: &RouteCache) -> Result<Self, Uncached> {
        const SPECIAL: [Name; 7] = [
            Name::Authorization,
            Name::CacheControl,
            Name::Cookie,
            Name::IfMatch,
            Name::IfUnmodifiedSince,
            Name::Upgrade,
            Name::Other,
        ];
        if !matches!(request.method, Method::Get | Method::Head) {
            Err(Uncached::Method)
        } else if request.has_body() {
            Err(Uncached::RequestBody)
        } else if request.fields.has_any(&SPECIAL) {
            Self::of_fields(request, route)
        } else {
            Ok(Self::default())
        }
    }

    fn of_fields(request: &RequestHead, route: &RouteCache) -> Result<Self, Uncached> {
        let fields = &request.fields;
        if fields.has_any(&[Name::IfMatch, Name::IfUnmodifiedSince]) {
            return Err(Uncached::Precondition);
        }
        if request.upgrade().is_some() {
            return Err(Uncached::Upgrade);
        }
        let directives = Directives::of_request(fields);
        if directives.no_store {
            return Err(Uncached::NoStore);
        }
        Ok(Self {
            sender: sender(fields, route)?,
            only_if_cached: directives.only_if_cached,
            max_age: if directives.no_cache || has_pragma(fields) { Some(0) } else { directives.max_age },
            min_fresh: directives.min_fresh.unwrap_or(0),
            max_stale: directives.max_stale.unwrap_or(0),
            stale_if_error: directives.stale_if_error.unwrap_or(0),
        })
    }

    /// Decides how a response that the sender `may_share` can be used.
    #[inline]
    pub fn judge(&self, freshness: &Freshness, now: u64) -> Use {
        let age = freshness.age(now);
        if self.max_age.is_some_and(|max_age| age >= max_age) {
            return Use::Validate;
        }
        if age + self.min_fresh < freshness.lifetime {
            return Use::Fresh;
        }
        let accepted = if freshness.forbids_stale || freshness.lifetime == 0 { 0 } else { self.max_stale };
        // A client that limits the age wants no stale response, unless it says so too.
        let offered = if self.max_age.is_some() || self.min_fresh > 0 { 0 } else { freshness.while_revalidate };
        let staleness = age.checked_sub(freshness.lifetime);
        if staleness.is_some_and(|staleness| staleness < accepted.max(offered)) { Use::Stale } else { Use::Validate }
    }

    /// Whether the response may stand in for an error of the app.
    pub fn accepts_on_error(&self, freshness: &Freshness, now: u64) -> bool {
        let accepted = if freshness.forbids_stale { 0 } else { self.stale_if_error };
        let grace = accepted.max(freshness.if_error);
        grace > 0 && freshness.age(now) < freshness.lifetime + grace
    }
}

/// Judges the sender by `Authorization` and cookies.
fn sender(fields: &Fields, route: &RouteCache) -> Result<Sender, Uncached> {
    let has_cookie = match &route.settings.bypass_cookies {
        Some(patterns) if cookies::pairs(fields).any(|pair| cookies::has_name(pair, |name| patterns.matches(name))) => {
            return Err(Uncached::BypassCookie);
        }
        Some(_) => false,
        None => fields.has(Name::Cookie),
    };
    Ok(if fields.has(Name::Authorization) {
        Sender::Authorized
    } else if has_cookie {
        Sender::Personal
    } else {
        Sender::Anonymous
    })
}

fn is_credential(field: Field<'_>) -> bool {
    let is_telling = |word: &[u8]| CREDENTIAL_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    field.known == Name::Other
        && field.name.split(|byte| !byte.is_ascii_alphanumeric()).any(is_telling)
        && !NOT_CREDENTIALS.iter().any(|name| field.is(name))
}

/// Whether the app would answer the same request that the key and `Vary` describe. It would not if a header overrides
/// the method, or `Connection` has a header dropped on the way.
pub fn can_fill(fields: &Fields) -> bool {
    let is_harmless = |option: &[u8]| {
        option.eq_ignore_ascii_case(b"close")
            || option.eq_ignore_ascii_case(b"HTTP2-Settings")
            || Name::of(option).is_among(&Name::HOP_BY_HOP)
    };
    fields.list(Name::Connection).all(is_harmless)
        && !fields.iter().any(|field| METHOD_OVERRIDES.iter().any(|name| field.is_like(name)))
}
