//! One name under one authority: its certificate and its record, kept in step with their files.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use conf::Issuer;
use ipc::metrics::CertificateStatus;

use crate::{
    failure::Failure,
    issued::Issued,
    record::{Record, unix_now},
    store::Dir,
};

const CERTIFICATE_FILE: &str = "certificate.pem";
const RECORD_FILE: &str = "state.json";

/// The state of one name. An order works on a copy, which replaces the scheduler's when the order ends.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub issuer: Issuer,
    pub dir: Dir,
    pub certificate: Option<Issued>,
    pub record: Record,
    /// Whether `certificate` exists only in memory. The record on disk then still names the order that yields it.
    pub is_unsaved: bool,
    /// Why the certificate's file cannot be read. No order may replace what could be a good key.
    pub read_failure: Option<Failure>,
    /// When the next order is due by the monotonic clock, which still runs if the system's is set back.
    deadline: Instant,
    /// When to ask the authority for its renewal window.
    pub check_at: Instant,
}

impl Entry {
    /// Reads a name from the directory of its authority. Also returns a warning if the certificate's file is damaged.
    pub fn load(authority: &Dir, name: &str, issuer: Issuer) -> (Self, Option<String>) {
        let dir = authority.name(name);
        let read = dir.read(CERTIFICATE_FILE);
        let parsed = read.clone().ok().flatten().map(|pem| Issued::parse(pem, name)).transpose();
        let warning = parsed.as_ref().err().map(|fault| format!("{} {fault}", dir.show(CERTIFICATE_FILE)));
        let certificate = parsed.ok().flatten();
        let record = dir.read(RECORD_FILE).ok().flatten().and_then(|json| serde_json::from_str::<Record>(&json).ok());
        let record = record.filter(|record| record.serial.as_ref() == certificate.as_ref().map(|it| &it.serial));
        let found = || certificate.as_ref().map(|it| Record::found(&it.serial, &(it.not_before..it.not_after)));
        let mut entry = Self {
            name: name.into(),
            issuer,
            dir,
            record: record.or_else(found).unwrap_or_default(),
            certificate,
            is_unsaved: false,
            read_failure: read.err(),
            deadline: Instant::now(),
            check_at: Instant::now(),
        };
        entry.reschedule();
        (entry, warning)
    }

    /// Returns the time until the next order, by whichever clock says less.
    pub fn time_to_order(&self, now: i64, instant: Instant) -> Duration {
        // The local authority shares our clock. What it has issued while that was ahead is not valid yet.
        let is_premature = self.certificate.as_ref().is_some_and(|certificate| now < certificate.not_before);
        if self.issuer == Issuer::Local && is_premature && self.record.retry.is_none() {
            return Duration::ZERO;
        }
        seconds(self.record.due(now).saturating_sub(now)).min(self.deadline.saturating_duration_since(instant))
    }

    /// Sets the monotonic deadline anew. Must follow each change to the record's times.
    pub fn reschedule(&mut self) {
        let now = unix_now();
        let life = self.validity().filter(|_| self.record.retry.is_none()).map(|it| (it.end - it.start) / 6 * 5);
        self.deadline =
            Instant::now() + seconds(self.record.due(now).saturating_sub(now).min(life.unwrap_or(i64::MAX)));
    }

    pub fn validity(&self) -> Option<Range<i64>> {
        self.certificate.as_ref().map(|it| it.not_before..it.not_after)
    }

    /// Forgets the certificate, so that a new one is due at once.
    pub fn discard_certificate(&mut self) {
        (self.certificate, self.record) = (None, Record::default());
    }

    /// Writes the record as it must be found if the helper dies during the attempt that is about to begin. Otherwise a
    /// crash loop would spend the authority's rate limits.
    pub fn save_attempt(&self, settings: &str) -> Result<(), Failure> {
        let mut record = self.record.clone();
        record.back_off(None, settings, None, unix_now());
        self.write_record(&record)
    }

    /// Puts a new certificate in use, even if it cannot be saved.
    pub fn accept(&mut self, issued: Issued, was_requested: bool) -> Result<(), Failure> {
        self.record =
            self.record.next(&issued.serial, &(issued.not_before..issued.not_after), unix_now(), was_requested);
        (self.certificate, self.is_unsaved, self.check_at) = (Some(issued), true, Instant::now());
        self.save_certificate()
    }

    /// Writes the certificate, which ends a back-off.
    pub fn save_certificate(&mut self) -> Result<(), Failure> {
        self.certificate.iter().try_for_each(|certificate| self.dir.write(CERTIFICATE_FILE, &certificate.pem))?;
        (self.is_unsaved, self.record.retry) = (false, None);
        self.commit();
        Ok(())
    }

    /// Records a failed attempt.
    pub fn fail(&mut self, failure: &Failure, settings: &str) {
        let expiry = self.validity().map(|it| it.end + self.record.clock_offset);
        self.record.back_off(Some(failure), settings, expiry, unix_now());
        self.commit();
    }

    /// Makes a change to the record take effect. If the disk refuses it, it lasts only as long as this helper.
    pub fn commit(&mut self) {
        self.reschedule();
        if !self.is_unsaved && self.read_failure.is_none() {
            _ = self.write_record(&self.record);
        }
    }

    pub fn status(&self) -> CertificateStatus {
        let retry = self.record.retry.as_ref().filter(|retry| retry.error.is_some());
        CertificateStatus {
            name: self.name.clone(),
            issuer: self.issuer.name().into(),
            not_before: self.validity().map(|it| it.start),
            not_after: self.validity().map(|it| it.end),
            renew_at: Some(self.record.due(unix_now())),
            failures: retry.map_or(0, |retry| retry.failures),
            last_error: retry.and_then(|retry| retry.error.clone()),
        }
    }

    fn write_record(&self, record: &Record) -> Result<(), Failure> {
        self.dir
            .write(RECORD_FILE, serde_json::to_string_pretty(record).expect("a record has only text for keys") + "\n")
    }
}

/// Converts a span that may be negative, or too long to add to an `Instant`.
fn seconds(span: i64) -> Duration {
    Duration::from_secs(span.clamp(0, u32::MAX.into()) as u64)
}
