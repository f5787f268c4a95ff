//! `[server]` and `[log]`.

use std::{path::PathBuf, time::Duration};

use super::{FileRef, Networks, Template};
use crate::{secrets::Secrets, source::Origin};

/// What holds for the whole server.
#[derive(Debug)]
pub struct Server {
    /// `None` is one for each core.
    pub workers: Option<usize>,
    /// Whom workers run as.
    pub user: Option<String>,
    /// Where `user` stands.
    pub user_origin: Origin,
    /// Where the master writes its process id.
    pub pid_file: Option<FileRef>,
    /// `None` is one for each config file, in the runtime directory.
    pub control_socket: Option<FileRef>,
    /// Per worker. `None` follows from RLIMIT_NOFILE.
    pub max_connections: Option<usize>,
    /// Disk threads per worker.
    pub offload_threads: usize,
    /// `None` turns the cache off.
    pub file_cache: Option<FileCache>,
    /// For a whole request head, TLS handshake included.
    pub header_timeout: Duration,
    /// How long a connection may idle between requests.
    pub keepalive_timeout: Duration,
    /// The longest request head or upstream head.
    pub max_header_size: usize,
    /// How long an old worker may finish its work after a reload.
    pub drain_timeout: Duration,
    /// The same at a stop.
    pub stop_timeout: Duration,
    /// Networks whose forwarding headers are believed.
    pub trusted_proxies: Networks,
    /// The headers that those networks are believed about.
    pub trusted_headers: Vec<String>,
    /// Where spool files go.
    pub temp_dir: PathBuf,
    /// The total size of one worker's spool files.
    pub max_spool: u64,
    /// The memory that one worker holds for heads, bodies and compressors.
    pub max_buffer_memory: usize,
    /// Whether Landlock confines the workers.
    pub sandbox: bool,
}

/// The per-worker cache of static files.
#[derive(Debug, Clone, Copy)]
pub struct FileCache {
    /// Its bound in bytes.
    pub size: u64,
    /// How often an entry is checked against its path. Zero is on every request.
    pub check_every: Duration,
}

/// Where log lines go, and what they hold.
#[derive(Debug)]
pub struct Log {
    /// Each destination that any log names, once.
    pub targets: Vec<LogTarget>,
    /// Where each of `targets` is first named.
    pub origins: Vec<Origin>,
    /// The error log, as an index into `targets`.
    pub error: usize,
    /// The least severe level that is written.
    pub level: Level,
    /// The form of access lines.
    pub format: LogFormat,
    /// Query parameters whose values stay out of the logs.
    pub redact_query: Vec<String>,
    /// The variables whose values stay out of the error log: all but host names and addresses.
    pub secrets: Secrets,
}

/// A destination for log lines.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum LogTarget {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
    /// A file, appended to.
    File(PathBuf),
}

/// The severity of a line in the error log, most severe first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Something failed that the operator must mend.
    Error,
    /// Something failed that the server worked around, or a limit was reached.
    Warn,
    /// Starts, reloads, changes of health and refused requests.
    Info,
    /// What single connections do.
    Debug,
}

/// The form of access lines.
#[derive(Debug)]
pub enum LogFormat {
    /// The NCSA combined format.
    Combined,
    /// One JSON object a line.
    Json,
    /// The operator's own.
    Template(Template),
}
