//! The settings that may stand in `[defaults]`, a site or a route.

use std::{path::Path, sync::Arc, time::Duration};

use foldhash::HashMap;

use super::{FileRef, Hide, Networks, Template};

/// The settings in force at one place. Routes that add none share those of their site.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Changes to what an upstream is sent.
    pub request_headers: Vec<HeaderRule>,
    /// Changes to every response.
    pub response_headers: Vec<HeaderRule>,
    /// The longest request body.
    pub max_body: Option<u64>,
    /// How long each wait may be.
    pub timeouts: Timeouts,
    /// Whether to take the whole body before the upstream is asked.
    pub buffer_request: bool,
    /// Whether to spool what a slow client has not taken yet. See `Route::buffers_response` for the default.
    pub buffer_response: Option<bool>,
    /// Where php-fpm has the files of `root`, if not under their real path.
    pub php_root: Option<PhpRoot>,
    /// Whether to turn an app's own address into the public one in its response headers.
    pub rewrite_location: bool,
    /// Whether to compress text on the fly.
    pub compress: bool,
    /// Whether to serve `.br`, `.zst` and `.gz` files that lie beside the original.
    pub precompressed: bool,
    /// The file names that answer for a directory, in order.
    pub index: Vec<String>,
    /// Whether a directory with no index is listed.
    pub listing: bool,
    /// Whether names that start with a dot are served.
    pub dotfiles: bool,
    /// The names that count as missing.
    pub hide: Hide,
    /// Which symbolic links are followed.
    pub symlinks: Symlinks,
    /// Cache-Control for files that were found.
    pub cache_control: Option<String>,
    /// Types by extension (lower case, no dot), over the built-in table.
    pub mime_types: HashMap<String, String>,
    /// Files that replace the built-in error bodies. Exact statuses come before classes.
    pub error_pages: Vec<ErrorPage>,
    /// Where an app may point `X-Accel-Redirect`.
    pub accel_redirect: Option<AccelRedirect>,
    /// If present, only these networks get in.
    pub allow: Option<Arc<Networks>>,
    /// These networks never get in: one list from each level that has one, outermost first.
    pub deny: Vec<Arc<Networks>>,
    /// Passwords to ask for.
    pub basic_auth: Option<Arc<BasicAuth>>,
    /// A service to ask about each request.
    pub forward_auth: Option<Arc<ForwardAuth>>,
    /// How many requests a client may send.
    pub rate_limit: Option<Arc<RateLimit>>,
    /// Bytes a second for one response.
    pub max_rate: Option<u64>,
    /// An index into `Log::targets`.
    pub access_log: Option<usize>,
}

/// Sets or removes one header.
#[derive(Debug, Clone)]
pub struct HeaderRule {
    /// A token, spelled as in the config. Never a header that frames the message.
    pub name: String,
    /// One line for each. None removes the header.
    pub values: Vec<Template>,
}

/// Limits on inactivity.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// Reading a request body.
    pub body: Duration,
    /// Writing to the client.
    pub send: Duration,
    /// Connecting to an upstream.
    pub connect: Duration,
    /// Reading from or writing to an upstream.
    pub upstream: Duration,
    /// An upgraded connection, such as a WebSocket.
    pub tunnel: Duration,
}

/// Which symbolic links are followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symlinks {
    /// All.
    Follow,
    /// Those that stay under the root.
    Inside,
}

/// A file that replaces the built-in body of some errors.
#[derive(Debug, Clone)]
pub struct ErrorPage {
    /// One status, or a class such as 500 to 599.
    pub statuses: std::ops::RangeInclusive<u16>,
    /// The file.
    pub file: FileRef,
}

/// `php_root`. Its paths are absolute.
#[derive(Debug, Clone)]
pub enum PhpRoot {
    /// The path of `root` as php-fpm sees it.
    Fixed(Arc<Path>),
    /// A mount or chroot that holds `root`. Links are resolved first, and `from` is then replaced with `to`.
    Mapped {
        /// A directory as Turnpike sees it.
        from: Arc<Path>,
        /// The same directory as php-fpm sees it.
        to: Arc<Path>,
    },
}

/// Lets an app have a file sent in its place.
#[derive(Debug, Clone)]
pub struct AccelRedirect {
    /// The leading segments that the app's path must have, with no final slash.
    pub prefix: String,
    /// The directory that the rest of the path is looked up in.
    pub root: Arc<Path>,
}

/// `basic_auth`.
#[derive(Debug)]
pub struct BasicAuth {
    /// Shown by the browser. Holds no control characters.
    pub realm: String,
    /// An htpasswd file.
    pub file: FileRef,
}

/// `forward_auth`.
#[derive(Debug)]
pub struct ForwardAuth {
    /// The service, as an index into `Config::upstreams`.
    pub upstream: usize,
    /// The host and port of the URL.
    pub authority: String,
    /// The path and query of the URL.
    pub target: String,
    /// Headers of the service's answer that go on to the app.
    pub copy_headers: Vec<String>,
    /// Where a client goes that the service answers with 401.
    pub sign_in: Option<Template>,
}

/// `rate_limit`. All routes that inherit one limit count together.
#[derive(Debug)]
pub struct RateLimit {
    /// Names the limit across workers and reloads, by the place where it stands and not by its line.
    pub id: String,
    /// The time that one request uses up: a second over the rate.
    pub interval: Duration,
    /// How many requests may come at once.
    pub burst: u32,
    /// What is counted apart.
    pub key: Template,
}
