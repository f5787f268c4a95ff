//! Reads the main config file and those that it includes, each into a tree of values.

mod environment;
mod include;
mod parse;

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use foldhash::HashSet;

use crate::{document::Value, read::Context, source::Origin};

/// The size limit for all files of a config together.
const MAX_BYTES: u64 = 16 << 20;

/// The parsed main file and the files that it includes.
#[derive(Default)]
pub(crate) struct Files {
    pub main: Option<Value>,
    pub included: Vec<Value>,
    /// Whether a file could not be read or parsed. If so, a missing site or upstream is not reported.
    pub incomplete: bool,
    bytes: u64,
    /// The device and inode of each file read, so that a file is loaded once however many patterns match it.
    seen: HashSet<(u64, u64)>,
}

impl From<Value> for Files {
    fn from(main: Value) -> Self {
        Self { main: Some(main), ..Self::default() }
    }
}

impl Files {
    pub fn read(context: &mut Context, path: &Path) -> Self {
        let mut files = Self::default();
        let Some(main) = files.parse(context, path, Origin::default()) else { return files };
        let errors = context.error_count();
        let paths = include::paths(context.node("", &main), path);
        files.incomplete = context.error_count() > errors;
        for (path, origin) in paths {
            if files.bytes <= MAX_BYTES {
                let included = files.parse(context, &path, origin);
                files.included.extend(included);
            }
        }
        files.main = Some(main);
        files
    }

    fn parse(&mut self, context: &mut Context, path: &Path, named_at: Origin) -> Option<Value> {
        context.add_private_file(path);
        let value = match self.bytes_of(path) {
            Ok(bytes) => parse::parse(context, path, &bytes?),
            Err(error) => {
                context.error(named_at, format!("cannot read {}: {error}", path.display()), "");
                None
            }
        };
        self.incomplete |= value.is_none();
        value
    }

    /// Reads a file. Returns `None` if the file has already been read.
    fn bytes_of(&mut self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        // Opening a FIFO would hang the master on a reload.
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        self.bytes += File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64;
        if self.bytes > MAX_BYTES {
            return Err(io::Error::other(format!("a config may have {} MiB in all its files", MAX_BYTES >> 20)));
        }
        Ok(Some(bytes))
    }
}
