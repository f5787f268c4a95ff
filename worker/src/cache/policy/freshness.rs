//! A response's freshness lifetime and age (RFC 9111 section 4.2), and how long it may be served stale (RFC 5861).

use conf::CacheSettings;

use super::{
    directives::{Directives, seconds},
    is_cacheable_by_default,
};
use crate::message::{Fields, Name, Response, conditional};

/// A heuristic lifetime is this share of the time since `Last-Modified`, and a day at most.
const HEURISTIC_SHARE: u64 = 10;
const MAX_HEURISTIC: u64 = 86_400_000;
/// A response from further in the future shows that the clock has been set back, so its age is unknown.
const CLOCK_SLACK: u64 = 1000;

/// When a request was sent to the app, and when the head of its response arrived.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub requested_at: u64,
    pub received_at: u64,
}

/// What a response's fields and the route's settings say about its reuse. It is worked out once for all hits.
#[derive(Debug, Clone, Copy)]
pub struct Freshness {
    /// Zero for a response that must be validated before each use.
    pub lifetime: u64,
    /// Whether the app has stated the lifetime.
    pub is_explicit: bool,
    /// Whether the response may be shared with and by requests that have `Authorization` (RFC 9111 section 3.5).
    pub is_public: bool,
    /// Whether the app forbids any use once it is stale, even if the client would accept that.
    pub forbids_stale: bool,
    /// How long after its expiry it may be served while it is revalidated, and while the app fails.
    pub while_revalidate: u64,
    pub if_error: u64,
    initial_age: u64,
    received_at: u64,
}

impl Freshness {
    pub fn of(response: &Response, timing: Timing, settings: &CacheSettings) -> Self {
        let (fields, directives) = (&response.fields, Directives::of_response(&response.fields));
        let received_second = timing.received_at / 1000 * 1000;
        let date = time(fields, Name::Date).unwrap_or(received_second);
        let explicit = directives.s_maxage.or(directives.max_age).or_else(|| {
            // An invalid date, such as `0`, lies in the past.
            let expires = fields.named("Expires").next().filter(|_| !directives.is_targeted)?;
            Some(conditional::parse_date(expires).map_or(0, |expires| (expires * 1000).saturating_sub(date)))
        });

        let may_assume = (is_cacheable_by_default(response.status) || directives.public) && !has_pragma(fields);
        let configured = settings.lifetime.filter(|_| explicit.is_none() && may_assume);
        let heuristic = || {
            let unchanged = date.saturating_sub(time(fields, Name::LastModified).filter(|_| may_assume)?);
            Some((unchanged / HEURISTIC_SHARE).min(MAX_HEURISTIC))
        };
        let lifetime = explicit.or(configured.map(|span| span.as_millis() as u64)).or_else(heuristic).unwrap_or(0);

        let age = stated_age(fields);
        let lifetime = if directives.no_cache || age.is_none() { 0 } else { lifetime };
        let delay = timing.received_at.saturating_sub(timing.requested_at);
        // `cache.lifetime` counts from the arrival, or a page that takes a second could not be kept for one.
        let initial_age = match configured {
            Some(_) => 0,
            None => received_second.saturating_sub(date).max(age.unwrap_or(0) + delay),
        };

        let must_revalidate = directives.no_cache || directives.must_revalidate || directives.proxy_revalidate;
        let forbids_stale = must_revalidate || directives.s_maxage.is_some();
        let configured_stale = if forbids_stale || lifetime == 0 { 0 } else { settings.stale.as_millis() as u64 };
        // Apps that send a `stale-*` directive beside `s-maxage` mean it.
        let stale = |stated: Option<u64>| stated.filter(|_| !must_revalidate).unwrap_or(configured_stale);
        Self {
            lifetime,
            is_explicit: explicit.is_some(),
            is_public: directives.public || directives.must_revalidate || directives.s_maxage.is_some(),
            forbids_stale,
            while_revalidate: stale(directives.stale_while_revalidate),
            if_error: stale(directives.stale_if_error),
            initial_age,
            received_at: timing.received_at,
        }
    }

    #[inline]
    pub fn age(&self, now: u64) -> u64 {
        match now + CLOCK_SLACK < self.received_at {
            true => u64::from(u32::MAX) * 1000,
            false => self.initial_age + now.saturating_sub(self.received_at),
        }
    }

    /// Returns the whole seconds of freshness that are left, which are negative once the response is stale.
    #[inline]
    pub fn ttl(&self, now: u64) -> i32 {
        let (lifetime, age) = (self.lifetime as i64, self.age(now) as i64);
        let left = if age < lifetime { (lifetime + 999) / 1000 - age / 1000 } else { (lifetime - age) / 1000 - 1 };
        left.clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }

    /// Whether the response can be served with no validation at any age.
    pub fn is_ever_usable(&self) -> bool {
        self.lifetime + self.while_revalidate.max(self.if_error) > 0
    }

    /// Whether the response is too old for any use but a validation.
    pub fn has_lapsed(&self, now: u64) -> bool {
        self.age(now) >= self.lifetime + self.while_revalidate.max(self.if_error)
    }
}

/// Whether a message asks for validation in the way of HTTP/1.0, which `Cache-Control` overrides.
pub(super) fn has_pragma(fields: &Fields) -> bool {
    !fields.has(Name::CacheControl) && fields.named("Pragma").any(|value| value.eq_ignore_ascii_case(b"no-cache"))
}

/// Returns the value of `Age`, or `None` if that is not one number. The true age is then unknown.
fn stated_age(fields: &Fields) -> Option<u64> {
    let mut lines = fields.named("Age");
    lines.next().map_or(Some(0), seconds).filter(|_| lines.next().is_none())
}

fn time(fields: &Fields, name: Name) -> Option<u64> {
    conditional::date(fields, name).map(|seconds| seconds * 1000)
}
