//! What the response cache has done with a request, for `Cache-Status` (RFC 9211), the log and the metrics.

use super::{Fields, Status};

/// Where a response has come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheOutcome {
    /// From the store, or from the app's response to another request.
    Hit,
    /// From the app.
    Miss,
    /// From the store, although it has expired.
    Stale,
    /// From the store, after the app has confirmed it with a 304.
    Revalidated,
    /// From the app, with no look at the store.
    Bypass,
}

impl CacheOutcome {
    /// Returns the value of `{cache}`.
    pub fn name(self) -> &'static str {
        ["hit", "miss", "stale", "revalidated", "bypass"][self as usize]
    }
}

/// Why a request has gone to the app: the `fwd` parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Forward {
    Bypass,
    Method,
    UriMiss,
    VaryMiss,
    Request,
    Stale,
}

macro_rules! reasons {
    ($($variant:ident = $token:literal, $text:literal;)*) => {
        /// Why a request bypasses the cache, or its response is not stored: the `detail` parameter.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Uncached {
            $($variant,)*
        }

        impl Uncached {
            fn token(self) -> &'static str {
                [$($token,)*][self as usize]
            }

            /// Returns the reason in words.
            pub fn text(self) -> &'static str {
                [$($text,)*][self as usize]
            }
        }
    };
}

reasons! {
    Method = "method", "only GET and HEAD are answered from the cache";
    RequestBody = "request-body", "the request has a body";
    Upgrade = "upgrade", "the request asks to switch protocols";
    Precondition = "precondition", "only the app can evaluate If-Match and If-Unmodified-Since";
    Unkeyed = "unkeyed-header", "a header changes the method, or hides other headers from the app";
    BypassCookie = "cookie", "a cookie matches cache.bypass_cookies";
    ConnectionLogin = "connection-login", "NTLM or Negotiate logs in the whole connection";
    NoStore = "no-store", "Cache-Control says no-store";
    Private = "private", "Cache-Control says private";
    SetCookie = "set-cookie", "the response sets a cookie";
    VaryAll = "vary", "Vary allows no other request";
    Authorization = "authorization", "the request has Authorization, and the response is not marked public";
    Personal = "personal", "the request has a cookie or a token, and the response states no lifetime";
    NoLifetime = "no-lifetime", "the response has no lifetime and no validator";
    Status = "status", "the status may not be stored";
    Stream = "stream", "the response is a live stream";
    TooLarge = "too-large", "the response is longer than cache.max_object or server.cache_size";
    NoLength = "no-length", "the response has neither a length nor chunks, so a cut one would look whole";
    Unavailable = "unavailable", "the store is busy or out of order";
}

/// This cache's member of `Cache-Status`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CacheStatus {
    pub outcome: CacheOutcome,
    /// `None` if the request has not waited for the app.
    pub forward: Option<Forward>,
    /// The app's status, if the client may get another.
    pub forward_status: Option<Status>,
    /// The seconds of freshness that are left, which are negative for a stale response.
    pub ttl: Option<i32>,
    pub is_stored: bool,
    pub is_collapsed: bool,
    pub detail: Option<Uncached>,
}

impl CacheStatus {
    pub fn new(outcome: CacheOutcome, forward: Option<Forward>) -> Self {
        Self { outcome, forward, forward_status: None, ttl: None, is_stored: false, is_collapsed: false, detail: None }
    }

    pub fn bypass(reason: Uncached) -> Self {
        match reason {
            Uncached::Method => Self::new(CacheOutcome::Bypass, Some(Forward::Method)),
            _ => Self { detail: Some(reason), ..Self::new(CacheOutcome::Bypass, Some(Forward::Bypass)) },
        }
    }

    /// Adds the member on a line of its own, after those of caches that are closer to the app.
    pub fn add_to(self, fields: &mut Fields) {
        fields.push_other_with("Cache-Status", |line| {
            let mut put = |texts: [&str; 2]| texts.iter().for_each(|text| line.extend_from_slice(text.as_bytes()));
            match self.forward {
                None => put(["Turnpike; hit", ""]),
                Some(forward) => {
                    let reasons = ["bypass", "method", "uri-miss", "vary-miss", "request", "stale"];
                    put(["Turnpike; fwd=", reasons[forward as usize]]);
                }
            }
            if let Some(status) = self.forward_status {
                put(["; fwd-status=", itoa::Buffer::new().format(status.0)]);
            }
            if let Some(ttl) = self.ttl {
                put(["; ttl=", itoa::Buffer::new().format(ttl)]);
            }
            if self.is_stored {
                put(["; stored", ""]);
            }
            if self.is_collapsed {
                put(["; collapsed", ""]);
            }
            if let Some(detail) = self.detail {
                put(["; detail=", detail.token()]);
            }
        });
    }
}
