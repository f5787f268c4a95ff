//! A stored response as a worker holds it: its head, ready to send, and its body.

use std::{
    cell::{Cell, OnceCell},
    rc::Rc,
    sync::Arc,
};

use conf::CacheSettings;
use ipc::cache::FileName;
use store::format::{BodySum, Record};

use super::policy::{self, Freshness, Timing, vary};
use crate::{
    fs::{Content, FileMeta},
    message::{Field, Fields, ReasonPhrase, Request, Response, Status},
    runtime::{self, Time},
};

/// Returns the wall-clock time in the policy's unit.
#[inline]
pub fn now() -> u64 {
    runtime::unix_time().as_millis() as u64
}

/// The head of a response that may be shared.
#[derive(Debug)]
pub struct Head {
    /// The head without `Age`, which each use adds.
    pub response: Response,
    /// The `Age` fields that the app has sent.
    stated_age: Fields,
    pub timing: Timing,
    pub freshness: Freshness,
    /// The names of the selecting fields, and their values in the request that caused the response.
    pub vary: Box<[Box<str>]>,
    pub selection: Vec<u8>,
}

impl Head {
    /// Takes the app's response to `request`.
    pub fn new(response: Response, timing: Timing, request: &Request, settings: &CacheSettings) -> Self {
        let mut head = Self::with_selection(response, timing, Vec::new(), settings);
        vary::write_selection(&mut head.selection, &head.vary, request);
        head
    }

    /// Restores a head. Its freshness follows from the present `settings`, and not from those when it was stored.
    pub fn of_record(record: Record, length: Option<u64>, settings: &CacheSettings) -> Self {
        let status = Status(record.status);
        let fields = record.fields.iter().map(|(name, value)| Field::new(name, value)).collect();
        let phrase = ReasonPhrase::custom(status, &record.phrase);
        let response = Response { phrase, ..Response::of(status, fields, length) };
        let timing = Timing { requested_at: record.requested_at, received_at: record.received_at };
        Self::with_selection(response, timing, record.selection, settings)
    }

    fn with_selection(mut response: Response, timing: Timing, selection: Vec<u8>, settings: &CacheSettings) -> Self {
        let freshness = Freshness::of(&response, timing, settings);
        let stated_age: Fields = response.fields.iter().filter(|field| field.is("Age")).collect();
        response.fields.retain(|field| !field.is("Age"));
        // The clones have no spare capacity, which the limit on the entries in memory would not count.
        Self {
            vary: vary::names(&response.fields),
            response: response.clone(),
            stated_age: stated_age.clone(),
            timing,
            freshness,
            selection,
        }
    }

    pub fn to_record(&self, url: &str, key: &[u8]) -> Record {
        let Response { status, fields, phrase, .. } = &self.response;
        let lines = fields.iter().chain(self.stated_age.iter());
        Record {
            status: status.0,
            requested_at: self.timing.requested_at,
            received_at: self.timing.received_at,
            url: url.into(),
            key: key.into(),
            selection: self.selection.clone(),
            phrase: phrase.as_ref().map(|phrase| phrase.as_bytes().into()).unwrap_or_default(),
            tags: policy::tags(fields),
            fields: lines.map(|field| (field.name.into(), field.value.into())).collect(),
        }
    }

    /// Returns the head to send at the time `now`.
    #[inline]
    pub fn response_at(&self, now: u64) -> Response {
        let Response { status, fields: stored, length, phrase, .. } = &self.response;
        let mut fields = Fields::default();
        fields.append(stored);
        fields.push_other_with("Age", |line| {
            line.extend_from_slice(itoa::Buffer::new().format(self.freshness.age(now) / 1000).as_bytes());
        });
        Response { phrase: phrase.clone(), ..Response::of(*status, fields, *length) }
    }

    /// Returns the request's values for the fields that this response varies by.
    pub fn selection_of(&self, request: &Request) -> Vec<u8> {
        let mut selection = Vec::new();
        vary::write_selection(&mut selection, &self.vary, request);
        selection
    }
}

/// A complete response from the store.
#[derive(Debug)]
pub struct Entry {
    pub name: FileName,
    pub head: Rc<Head>,
    pub content: Content,
    pub sum: BodySum,
    /// When the worker began to read the file.
    pub loaded_at: Time,
    /// The metadata of the file when its body was verified, and the turn of the loop in which it last had them.
    verified: FileMeta,
    checked_at: Cell<Time>,
    /// When the disk is next to show that it answers, before an open file is sent.
    pub probe_at: Cell<Time>,
    /// When the next hit is to be reported to the helper.
    pub report_at: Cell<Time>,
    /// The body in each `Coding`, once `compress` has needed it.
    pub encoded: [OnceCell<Arc<[u8]>>; 3],
}

impl Entry {
    pub fn new(name: FileName, head: Head, content: Content, sum: BodySum, meta: FileMeta, loaded_at: Time) -> Self {
        Self {
            name,
            head: Rc::new(head),
            content,
            sum,
            loaded_at,
            verified: meta,
            checked_at: Cell::default(),
            probe_at: Cell::default(),
            report_at: Cell::default(),
            encoded: Default::default(),
        }
    }

    /// Returns the same body under a head that a 304 has updated.
    pub fn with_head(&self, head: Head) -> Self {
        let entry = Self::new(self.name, head, self.content.clone(), self.sum, self.verified, self.loaded_at);
        Self { encoded: self.encoded.clone(), ..entry }
    }

    /// Whether the body is still the one that was verified. For an open file, this asks the kernel once in a turn.
    #[inline]
    pub fn is_intact(&self) -> bool {
        let Content::Open(extent) = &self.content else { return true };
        let is_intact = self.checked_at.get() == runtime::now() || extent.file.meta().ok() == Some(self.verified);
        if is_intact {
            self.checked_at.set(runtime::now());
        }
        is_intact
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_holds_on_to_no_recycled_store() {
        let fields = || Fields::from_iter([Field::new(b"Age", b"5"), Field::new(b"A", b"1")]);
        let recycled = [fields(), fields()].map(|fields| fields.as_lines().as_ptr());
        let settings = CacheSettings {
            lifetime: None,
            stale: Default::default(),
            bypass_cookies: None,
            ignore_query: Default::default(),
            key: None,
            max_object: 0,
        };
        let (response, timing) = (Response::of(Status::OK, fields(), None), Timing { requested_at: 0, received_at: 0 });
        let head = Head::with_selection(response, timing, Vec::new(), &settings);
        for (kept, lines) in [(&head.stated_age, "Age: 5\r\n"), (&head.response.fields, "A: 1\r\n")] {
            assert_eq!(kept.as_lines(), lines.as_bytes());
            assert!(!recycled.contains(&kept.as_lines().as_ptr()), "{lines}");
        }
    }
}
