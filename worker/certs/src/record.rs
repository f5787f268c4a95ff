//! What the store remembers about a name beside its certificate, and when the next order follows from that.
//!
//! This code does no I/O, and takes the time as an argument, in seconds since 1970.

#[cfg(test)]
mod tests;

use std::{ops::Range, time::SystemTime};

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, FailureKind};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
/// The pauses after refusals. Let's Encrypt allows five failed validations an hour for one name.
const REFUSAL_DELAYS: [i64; 7] = [30, 2 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR];
/// The pause after outages doubles from two seconds up to this.
const MAX_OUTAGE_DELAY: i64 = 15 * MINUTE;
/// The longest `Retry-After` that is obeyed. Let's Encrypt's longest limits last a week.
const MAX_RETRY_AFTER: i64 = 7 * 24 * HOUR;

/// Reads the system's clock, in seconds since 1970.
pub fn unix_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

/// The contents of a name's `state.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The serial number of the certificate that the rest is about. The record is void beside any other.
    pub serial: Option<String>,
    /// When that certificate arrived.
    pub received_at: i64,
    /// How far our clock was ahead of the authority's then, if it was plainly wrong.
    pub clock_offset: i64,
    /// When to renew, by the authority's clock.
    pub renew_at: i64,
    /// The ARI window in which `renew_at` was chosen.
    pub window: Option<Range<i64>>,
    /// How many certificates in a row were replaced in the first tenth of their life.
    pub early_renewals: u32,
    /// The challenge that last succeeded, which is tried first.
    pub challenge: Option<ChallengeKind>,
    pub retry: Option<Retry>,
    pub order: Option<SavedOrder>,
}

/// A way to prove control of a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChallengeKind {
    #[serde(rename = "http-01")]
    Http,
    #[serde(rename = "tls-alpn-01")]
    TlsAlpn,
    #[serde(rename = "dns-01")]
    Dns,
}

/// The back-off after failed attempts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    pub failures: u32,
    /// How many of the failures were refusals.
    pub refusals: u32,
    pub failed_at: i64,
    /// The seconds from `failed_at` to the next attempt.
    pub delay: i64,
    /// `None` if the only attempts so far were interrupted.
    pub error: Option<String>,
    /// A digest of the settings that have failed. Others are tried at once. `None` if the authority has asked us to wait.
    pub settings: Option<String>,
}

/// An order in progress. A later helper resumes it, so that no certificate is issued twice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedOrder {
    pub url: String,
    /// The certificate's key, in PEM.
    pub key: String,
    pub challenge: ChallengeKind,
    /// How many attempts to resume it have failed.
    #[serde(default)]
    pub failures: u32,
}

impl Record {
    /// Returns the record of a certificate that was found without one.
    pub fn found(serial: &str, validity: &Range<i64>) -> Self {
        let renew_at = validity.end - (validity.end - validity.start) / 3;
        Self { serial: Some(serial.into()), received_at: validity.start, renew_at, ..Self::default() }
    }

    /// Returns the record of a certificate that has just arrived, to replace the one of `self`.
    pub fn next(&self, serial: &str, validity: &Range<i64>, now: i64, was_requested: bool) -> Self {
        // By a wrong clock, each new certificate would be due at once, or only after it has expired.
        let is_clock_wrong = !(validity.start - 5 * MINUTE..validity.end).contains(&now);
        let clock_offset = if is_clock_wrong { now - validity.start } else { 0 };
        let life = validity.start.max(now - clock_offset)..validity.end;
        let is_early = self.serial.is_some() && (now - self.received_at).abs() < (life.end - life.start) / 10;
        let early_renewals = if is_early && !was_requested { self.early_renewals + 1 } else { 0 };
        Self { received_at: now, clock_offset, early_renewals, challenge: self.challenge, ..Self::found(serial, &life) }
    }

    /// Returns when the next order is due.
    pub fn due(&self, now: i64) -> i64 {
        match (&self.retry, &self.serial) {
            // A failure in the future shows that the clock has been set back.
            (Some(retry), _) => retry.failed_at.min(now).saturating_add(retry.delay),
            (None, Some(_)) if now < self.received_at => self.renew_at.saturating_add(self.clock_offset.min(0)),
            (None, Some(_)) => self.renew_at.saturating_add(self.clock_offset),
            (None, None) => now,
        }
    }

    /// Moves the renewal to a random point of the authority's window (RFC 9773 section 4.2). Returns false if the window
    /// is the one from before.
    pub fn follow_window(&mut self, window: Range<i64>, validity: &Range<i64>) -> bool {
        if window.is_empty() || self.window.as_ref() == Some(&window) {
            return false;
        }
        let received_at = (self.received_at - self.clock_offset).clamp(validity.start, validity.end);
        let life_left = validity.end - received_at;
        // Whatever the window says, leave time for retries, and do not renew in a loop.
        let latest = validity.end - life_left / 6;
        // A window late in the validity period is routine. If it is near when the certificate arrives, our clock is
        // ahead, and the next certificate's would be just as near. Only an early window means that the authority is
        // about to revoke.
        let is_routine = window.start >= validity.start + (validity.end - validity.start) / 3;
        let pause =
            if is_routine { life_left / 3 } else { self.early_renewals.checked_sub(1).map_or(0, refusal_delay) };
        let earliest = (received_at + pause).min(latest);
        self.renew_at = fastrand::i64(window.start.clamp(earliest, latest)..=window.end.clamp(earliest, latest));
        self.window = Some(window);
        true
    }

    /// Counts a failed attempt, and sets the time of the next. `None` stands for an attempt that was interrupted.
    ///
    /// `expiry` is that of the certificate in use, which gets at least one more attempt while it is valid.
    pub fn back_off(&mut self, failure: Option<&Failure>, settings: &str, expiry: Option<i64>, now: i64) {
        let retry = self.retry.get_or_insert_default();
        let kind = failure.map_or(FailureKind::Outage, |failure| failure.kind);
        let retry_after = failure.and_then(|failure| failure.retry_after);
        let delay = if kind == FailureKind::Outage {
            (2 << retry.failures.saturating_sub(retry.refusals).min(16)).min(MAX_OUTAGE_DELAY)
        } else {
            retry.refusals += 1;
            refusal_delay(retry.refusals - 1)
        };
        let jittered = delay + fastrand::i64(0..=delay / 5);
        let limit = expiry.filter(|&expiry| expiry > now).map_or(i64::MAX, |expiry| ((expiry - now) / 2).max(5));
        retry.delay = match retry_after.map(|seconds| seconds.clamp(0, MAX_RETRY_AFTER) + 1) {
            // The authority knows when its limit ends. Only if it keeps refusing does our own pause count.
            Some(seconds) if retry.failures < 3 => seconds.max(2 << retry.failures),
            asked => jittered.min(limit).max(asked.unwrap_or(0)),
        };
        retry.failures += 1;
        retry.failed_at = now;
        retry.error = failure.map(|failure| failure.message.clone()).or(retry.error.take());
        retry.settings = (kind != FailureKind::RateLimit && retry_after.is_none()).then(|| settings.into());
    }

    /// Makes a retry due now if the last failure was under other settings. Returns whether it did.
    pub fn retry_if_changed(&mut self, settings: &str) -> bool {
        let retry = self.retry.as_mut().filter(|retry| retry.settings.as_ref().is_some_and(|old| old != settings));
        retry.map(|retry| retry.delay = 0).is_some()
    }
}

fn refusal_delay(earlier_refusals: u32) -> i64 {
    REFUSAL_DELAYS[(earlier_refusals as usize).min(REFUSAL_DELAYS.len() - 1)]
}
