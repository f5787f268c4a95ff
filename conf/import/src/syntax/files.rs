//! Where a config's files come from: the disk, or the output of `nginx -T`.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{self, Path, PathBuf},
};

use glob::{MatchOptions, Pattern};

use super::Error;

/// The size limit for all files together. A file counts each time that it is included.
const MAX_BYTES: usize = 16 << 20;
/// What `nginx -T` prints before each file's name.
const DUMP_MARKER: &str = "# configuration file ";
const USUAL_DIR: &str = "/etc/nginx";
/// As in glob(3), a wildcard matches neither a slash nor the dot of a hidden file.
const GLOB: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// The files of one config.
pub struct Files {
    main: PathBuf,
    /// The files that are already in memory: the main one, or all those of a dump.
    texts: BTreeMap<PathBuf, String>,
    /// Whether the input is the output of `nginx -T`. Includes are then never read from the disk.
    is_dump: bool,
    /// The directory that relative includes, certificates and password files start from.
    dir: PathBuf,
    bytes: usize,
}

impl Files {
    /// Reads the main file, or a dump, from `input`. `name` is its path, or what to call it in messages.
    pub fn new(name: &Path, input: impl Read) -> Result<Self, Error> {
        let text = read_text(input).map_err(|cause| Error(format!("cannot read {}: {cause}", name.display())))?;
        let dumped = split_dump(&text);
        let is_dump = !dumped.is_empty();
        let main = dumped.first().map_or(name, |(path, _)| path).to_owned();
        let texts = if is_dump { dumped.into_iter().collect() } else { [(main.clone(), text)].into() };
        let own_dir = path::absolute(&main).ok().and_then(|main| Some(main.parent()?.to_owned())).unwrap_or_default();
        // A file of `sites-available` or `conf.d` names its includes as the `nginx.conf` above it does.
        let dir = own_dir.ancestors().take(2).find(|dir| !is_dump && dir.join("nginx.conf").is_file());
        Ok(Self { dir: dir.unwrap_or(&own_dir).into(), main, texts, is_dump, bytes: 0 })
    }

    pub fn main(&self) -> &Path {
        &self.main
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Returns the files that an `include` names, in name order. A plain name is returned even if it is missing.
    pub(super) fn matching(&self, pattern: &str) -> Vec<PathBuf> {
        let own = self.dir.join(pattern);
        if !pattern.contains(['*', '?', '[']) {
            // A lone `server` block may lie anywhere, and still mean the `fastcgi_params` of the installed nginx.
            let usual = Path::new(USUAL_DIR).join(pattern);
            let is_lone = !self.is_dump && !self.dir.join("nginx.conf").exists();
            return vec![if is_lone && !own.exists() && usual.exists() { usual } else { own }];
        }
        let pattern = Path::new(&Pattern::escape(&self.dir.to_string_lossy())).join(pattern.replace("**", "*"));
        let pattern = pattern.to_string_lossy();
        if self.is_dump {
            let Ok(pattern) = Pattern::new(&pattern) else { return Vec::new() };
            return self.texts.keys().filter(|path| pattern.matches_path_with(path, GLOB)).cloned().collect();
        }
        glob::glob_with(&pattern, GLOB).into_iter().flatten().flatten().collect()
    }

    /// Returns a path that is the same for all names of one file.
    pub(super) fn identity(&self, path: &Path) -> PathBuf {
        path.canonicalize().ok().filter(|_| !self.is_dump).unwrap_or_else(|| path.into())
    }

    pub(super) fn read(&mut self, path: &Path) -> io::Result<String> {
        let text = match self.texts.get(path) {
            Some(text) => text.clone(),
            None if self.is_dump => return Err(io::Error::other("the output of `nginx -T` does not contain it")),
            // Opening a FIFO would wait forever.
            None if !fs::metadata(path)?.is_file() => return Err(io::Error::other("it is not a regular file")),
            None => read_text(File::open(path)?)?,
        };
        self.bytes += text.len();
        if self.bytes > MAX_BYTES { Err(too_large()) } else { Ok(text) }
    }
}

/// Reads text of bounded length. Bytes that are not UTF-8, as in a Latin-1 comment, become U+FFFD.
fn read_text(input: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(too_large());
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it has a NUL byte, so it is binary or UTF-16; save it as UTF-8"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn too_large() -> io::Error {
    io::Error::other(format!("a config may have {} MiB in all its files", MAX_BYTES >> 20))
}

/// Splits the output of `nginx -T` into its files, the main one first. Returns none for any other text.
fn split_dump(text: &str) -> Vec<(PathBuf, String)> {
    let mut files = Vec::<(PathBuf, String)>::new();
    for line in text.trim_start_matches('\u{feff}').split_inclusive('\n') {
        let name = line.trim_end().strip_prefix(DUMP_MARKER).and_then(|rest| rest.strip_suffix(':'));
        match (name, files.last_mut()) {
            (Some(name), _) => files.push((name.into(), String::new())),
            // With `2>&1`, nginx's own messages stand among the files.
            _ if line.starts_with("nginx: ") => {}
            (None, Some((_, text))) => text.push_str(line),
            (None, None) if line.trim().is_empty() || line.contains(" [warn] ") => {}
            (None, None) => break,
        }
    }
    files
}
