//! The validators and response fields of a cached file. They are formatted once, and hits share them.

use std::{
    borrow::Cow,
    cell::OnceCell,
    ptr,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use conf::Settings;

use super::{Entry, Form};
use crate::{
    fs::FileVersion,
    message::{Fields, Name, coding::Coding, conditional::Validators},
    mime,
};

/// How many sets of fields an entry keeps. Routes that would need a further one format theirs for each response.
const MAX_HEADS: usize = 4;

/// A linked list with one set of fields for each group of routes that share an entry and describe it alike.
#[derive(Debug, Default)]
pub(super) struct Heads {
    first: OnceCell<(&'static Settings, Fields)>,
    rest: OnceCell<Box<Heads>>,
}

impl Entry {
    /// Returns the fields of a 200 response with this entry, whose path is `path`, on a route with `settings`.
    #[inline]
    pub fn head(&self, path: &[u8], settings: &'static Settings) -> Cow<'_, Fields> {
        let mut heads = &self.heads;
        for _ in 0..MAX_HEADS {
            // The clone has no spare capacity.
            let (owner, fields) = heads.first.get_or_init(|| (settings, self.format_head(path, settings).clone()));
            if ptr::eq(*owner, settings) || have_same_heads(owner, settings) {
                return Cow::Borrowed(fields);
            }
            heads = heads.rest.get_or_init(Box::default);
        }
        Cow::Owned(self.format_head(path, settings))
    }

    #[cold]
    fn format_head(&self, path: &[u8], settings: &Settings) -> Fields {
        let content_type = mime::of_path(path, settings);
        let mut head = Fields::default();
        head.push(Name::ContentType, content_type.as_bytes());
        head.push(Name::ETag, self.validators.tag.as_bytes());
        if let Some(seconds) = self.validators.modified {
            head.push(
                Name::LastModified,
                httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)),
            );
        }
        match self.coding {
            Some(coding) => head.push(Name::ContentEncoding, coding.token()),
            None => head.push(Name::AcceptRanges, "bytes"),
        }
        let is_gzipped = mime::is_gzipped(path, content_type.as_bytes());
        if is_gzipped {
            head.push(Name::ContentEncoding, Coding::Gzip.token());
        }
        let may_be_encoded = !is_gzipped && (settings.precompressed || settings.compress);
        if self.coding.is_some() || may_be_encoded && mime::is_compressible(content_type.as_bytes()) {
            head.push(Name::Vary, Name::AcceptEncoding.as_str());
        }
        if let Some(cache_control) = &settings.cache_control {
            head.push(Name::CacheControl, cache_control);
        }
        head
    }
}

/// Compares every setting that `format_head` reads.
fn have_same_heads(one: &Settings, other: &Settings) -> bool {
    (one.precompressed || one.compress) == (other.precompressed || other.compress)
        && one.cache_control == other.cache_control
        && one.mime_types == other.mime_types
}

/// Derives the ETag from the file's hash. A form that we have compressed has its original's tag, plus the coding.
pub(super) fn validators(version: &FileVersion, form: Form) -> Validators {
    let hash = BASE64_URL_SAFE_NO_PAD.encode(&version.hash.to_le_bytes()[..12]);
    let tag = match form {
        Form::Plain | Form::Sibling(_) => format!("\"{hash}\""),
        Form::Compressed(coding) => format!("\"{hash}.{}\"", coding.token()),
    };
    Validators { tag: tag.into(), modified: version.modified }
}
