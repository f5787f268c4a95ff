//! Detects a change to one file, and tells a whole file from one that is still being written.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use ipc::{FileKind, FileState, WatchedFile};
use worker::Prepared;

use crate::{
    file_meta::{FileMeta, TIMESTAMP_STEP},
    sys,
};

/// `htpasswd` and many scripts rewrite a file in place, so one that changed more recently than this may be half written.
pub const MIN_AGE: Duration = Duration::from_millis(50);
/// A file that is open for writing counts as whole once it has not changed for this long.
const MAX_WRITER_PAUSE: Duration = Duration::from_secs(10);

/// What the master has last seen of one file.
#[derive(Default)]
pub struct FilePoller {
    /// The metadata at the last read.
    meta: Option<FileMeta>,
    /// Whether the file need not be read again while it keeps that metadata.
    is_settled: bool,
    /// Whether the last poll found the file too young to read.
    pub was_postponed: bool,
}

impl FilePoller {
    /// Reads the file if it may have changed, or if `is_needed`.
    pub fn poll(&mut self, file: &WatchedFile, is_needed: bool) -> Option<io::Result<(FileState, Vec<u8>)>> {
        let meta = FileMeta::of(&file.path);
        if self.is_settled && meta == self.meta && !is_needed {
            return None;
        }
        // A read is postponed only once in a row, or a file that is written constantly would never be read.
        self.was_postponed = !self.was_postponed && meta.is_some_and(|meta| meta.is_younger_than(MIN_AGE));
        if self.was_postponed {
            return None;
        }
        let read = Prepared::read_watched(file).map(|mut text| {
            let is_list = matches!(file.kind, FileKind::Allow | FileKind::Deny);
            if !is_list || meta.is_some_and(|meta| self.is_whole(&file.path, meta)) {
                return (FileState::Whole, text);
            }
            // The start of a line can be another network: `10.0.0.0/2` of `10.0.0.0/24`.
            text.truncate(text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
            (FileState::Partial, text)
        });
        let is_old = meta.is_some_and(|meta| !meta.is_younger_than(TIMESTAMP_STEP));
        (self.meta, self.is_settled) = (meta, is_old && matches!(read, Ok((FileState::Whole, _))));
        Some(read)
    }

    /// Whether the text that has just been read is complete. `meta` is from before the read.
    fn is_whole(&self, path: &Path, meta: FileMeta) -> bool {
        let is_in_place = self.meta.is_some_and(|last| last.identity == meta.identity);
        let has_writer = || {
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
            file.is_ok_and(sys::is_open_for_writing)
        };
        let is_being_written =
            is_in_place && meta.is_younger_than(MIN_AGE) || meta.is_younger_than(MAX_WRITER_PAUSE) && has_writer();
        !is_being_written && FileMeta::of(path) == Some(meta)
    }
}
