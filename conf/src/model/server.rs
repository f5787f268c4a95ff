//! The `[server]` and `[log]` tables.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use super::{Address, CacheStore, FileRef, LogPlaceholder, Networks, Template, TemplatePart};
use crate::{secrets::Secrets, source::Origin};

/// The `[server]` table: settings for the whole server.
#[derive(Debug)]
pub struct Server {
    /// The number of workers. `None` means one for each core.
    pub workers: Option<usize>,
    /// The name or id of the user that workers run as.
    pub user: Option<String>,
    /// The position of `user` in the files.
    pub user_origin: Origin,
    /// Where the master writes its process id.
    pub pid_file: Option<FileRef>,
    /// The control socket's path. `None` means a path in the runtime directory, derived from the config file's.
    pub control_socket: Option<FileRef>,
    /// The most client connections per worker. `None` derives the limit from RLIMIT_NOFILE.
    pub max_connections: Option<usize>,
    /// The most connections from one address or IPv6 /64, over all workers.
    pub max_client_connections: Option<u32>,
    /// Disk threads per worker.
    pub offload_threads: usize,
    /// The file cache's settings. `None` turns the cache off.
    pub file_cache: Option<FileCache>,
    /// The store of the response cache. See `Config::cache_store` for whether it is used.
    pub cache: CacheStore,
    /// The time limit for a whole request head, including the TLS handshake.
    pub header_timeout: Duration,
    /// How long a connection may idle between requests.
    pub keepalive_timeout: Duration,
    /// The longest request head or upstream head.
    pub max_header_size: usize,
    /// How long an old worker may finish its work after a reload.
    pub drain_timeout: Duration,
    /// How long a worker may finish its work at a stop.
    pub stop_timeout: Duration,
    /// The networks whose forwarding headers are trusted.
    pub trusted_proxies: Networks,
    /// The headers that are accepted from `trusted_proxies`, including `client_ip_header`.
    pub trusted_headers: Vec<String>,
    /// The header in which `trusted_proxies` name the client.
    pub client_ip_header: Option<String>,
    /// Where spool files go.
    pub temp_dir: PathBuf,
    /// The directory for what outlives a restart. `None` if it is not set, and the user has no home directory.
    pub state_dir: Option<FileRef>,
    /// The limit on the total size of one worker's spool files.
    pub max_spool: u64,
    /// The limit on the memory that one worker holds for heads, bodies and compressors.
    pub max_buffer_memory: usize,
    /// Whether TLS listeners also serve HTTP/3.
    pub http3: bool,
    /// Whether Landlock confines the workers.
    pub sandbox: bool,
}

/// The settings of each worker's cache of static files.
#[derive(Debug, Clone, Copy)]
pub struct FileCache {
    /// The cache's size limit in bytes.
    pub size: u64,
    /// How often an entry is revalidated against the disk. Zero means on every request.
    pub check_every: Duration,
}

/// The `[log]` table, and the destinations of all logs.
#[derive(Debug)]
pub struct Log {
    /// The distinct destinations of all logs.
    pub targets: Vec<LogTarget>,
    /// Where each of `targets` is first named.
    pub origins: Vec<Origin>,
    /// The error log, as an index into `targets`.
    pub error: usize,
    /// The least severe level that is written.
    pub level: Level,
    /// The format of access logs whose site and route set no `log_format`.
    pub format: Arc<LogFormat>,
    /// Query parameters whose values stay out of the logs.
    pub redact_query: Vec<String>,
    /// The environment variables that are masked in the error log: all except host names and addresses.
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
    /// A syslog daemon, at a unix datagram socket or over UDP.
    Syslog(Address),
}

impl fmt::Display for LogTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("stdout"),
            Self::Stderr => f.write_str("stderr"),
            Self::File(path) => path.display().fmt(f),
            Self::Syslog(address) => write!(f, "syslog:{address}"),
        }
    }
}

/// The severity of a line in the error log, most severe first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// A failure that the operator must fix.
    Error,
    /// Something failed that the server worked around, or a limit was reached.
    Warn,
    /// Starts, reloads, changes of health and refused requests.
    Info,
    /// Details of single connections.
    Debug,
}

/// The format of the access log.
#[derive(Debug)]
pub enum LogFormat {
    /// The NCSA combined format.
    Combined,
    /// One JSON object a line.
    Json,
    /// A custom format with placeholders.
    Template(Template),
}

impl LogFormat {
    /// Returns the names in the format's `{response.NAME}` placeholders.
    #[inline]
    pub fn response_headers(&self) -> impl Iterator<Item = &str> {
        let parts = if let Self::Template(template) = self { &template.parts[..] } else { &[] };
        parts.iter().filter_map(|part| match part {
            TemplatePart::Outcome(LogPlaceholder::ResponseHeader(name)) => Some(name.as_str()),
            _ => None,
        })
    }
}
