//! The settings that may be written in `[defaults]`, a site or a route.

use std::{ops::RangeInclusive, path::Path, sync::Arc, time::Duration};

use foldhash::HashMap;

use super::{CacheSettings, CookieRewrite, FileRef, HeaderRule, Hide, LogFormat, Networks, Replacement, Template};

/// The effective settings of a site or route. A route that sets none shares those of its site.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Changes to the headers of requests to an upstream.
    pub request_headers: Vec<HeaderRule>,
    /// Changes to the headers of every response.
    pub response_headers: Vec<HeaderRule>,
    /// The size limit of a request body. `None` means no limit.
    pub max_body: Option<u64>,
    /// The inactivity timeouts.
    pub timeouts: Timeouts,
    /// Whether to read the whole request body before contacting the upstream.
    pub buffer_request: bool,
    /// Whether to spool what a slow client has not taken yet. See `Route::buffers_response` for the default.
    pub buffer_response: Option<bool>,
    /// The path under which php-fpm sees `root`, if it differs from the real path.
    pub php_root: Option<PhpRoot>,
    /// If present, an app's own address becomes the public one in its response headers. These replacements go first.
    pub rewrite_location: Option<Vec<Replacement>>,
    /// Changes to the `Domain` and `Path` of an app's cookies.
    pub rewrite_cookie: CookieRewrite,
    /// The method that an upstream gets in place of the client's, in upper case.
    pub request_method: Option<String>,
    /// Whether an upstream gets the client's headers.
    pub pass_request_headers: bool,
    /// Whether an upstream gets the client's request body.
    pub pass_request_body: bool,
    /// The response cache, for `proxy` and `php`.
    pub cache: Option<Arc<CacheSettings>>,
    /// Whether to compress text on the fly.
    pub compress: bool,
    /// Whether to serve `.br`, `.zst` and `.gz` files that lie beside the original.
    pub precompressed: bool,
    /// The index file names of a directory, in the order in which they are tried.
    pub index: Vec<String>,
    /// Whether a directory with no index is listed.
    pub listing: bool,
    /// Whether names that start with a dot are served.
    pub dotfiles: bool,
    /// The file names that are treated as missing.
    pub hide: Hide,
    /// Which symbolic links are followed.
    pub symlinks: Symlinks,
    /// Cache-Control for files that were found.
    pub cache_control: Option<String>,
    /// MIME types by extension (lower case, no dot). They override the built-in table.
    pub mime_types: HashMap<String, String>,
    /// Files that replace the built-in error bodies. Exact statuses come before classes.
    pub error_pages: Vec<ErrorPage>,
    /// The statuses for which an error page replaces an app's response.
    pub intercept_errors: Vec<RangeInclusive<u16>>,
    /// Where an app may point `X-Accel-Redirect`.
    pub accel_redirect: Vec<AccelRedirect>,
    /// If present, only clients in these networks are allowed.
    pub allow: Option<Arc<Networks>>,
    /// The denied networks: one list from each level that has one, outermost first.
    pub deny: Vec<Arc<Networks>>,
    /// HTTP Basic authentication.
    pub basic_auth: Option<Arc<BasicAuth>>,
    /// An external service that authorizes each request.
    pub forward_auth: Option<Arc<ForwardAuth>>,
    /// The limit on the request rate.
    pub rate_limit: Option<Arc<RateLimit>>,
    /// The limit on requests in flight.
    pub concurrency_limit: Option<Arc<ConcurrencyLimit>>,
    /// The bandwidth limit of one response, in bytes per second.
    pub max_rate: Option<u64>,
    /// The bytes of a response that are sent before `max_rate` applies.
    pub max_rate_after: u64,
    /// The access log, as an index into `Log::targets`. `None` turns it off.
    pub access_log: Option<usize>,
    /// The format of the access log.
    pub log_format: Arc<LogFormat>,
    /// The log for error lines about a request, as an index into `Log::targets`. `None` leaves them out.
    pub error_log: Option<usize>,
}

/// Inactivity timeouts. None of them limits a total duration.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// The timeout for reading a request body.
    pub body: Duration,
    /// The timeout for writing to the client.
    pub send: Duration,
    /// The timeout for connecting to an upstream.
    pub connect: Duration,
    /// The timeout for reading from or writing to an upstream.
    pub upstream: Duration,
    /// The idle timeout of an upgraded connection, such as a WebSocket.
    pub tunnel: Duration,
}

/// Which symbolic links are followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symlinks {
    /// Follows all links.
    Follow,
    /// Follows only links whose target is under the root.
    Inside,
}

/// A file that replaces the built-in body of some errors.
#[derive(Debug, Clone)]
pub struct ErrorPage {
    /// One status, or a class such as 500 to 599.
    pub statuses: RangeInclusive<u16>,
    /// The file that holds the page.
    pub file: FileRef,
}

/// The `php_root` setting: how php-fpm sees the files of `root`. All paths are absolute.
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

/// The `accel_redirect` setting, which lets an app answer with `X-Accel-Redirect` to have a file served.
#[derive(Debug, Clone)]
pub struct AccelRedirect {
    /// The leading segments that the app's path must have, with no final slash.
    pub prefix: String,
    /// The directory that the rest of the path is looked up in.
    pub root: Arc<Path>,
    /// A header of the app's response that names a directory in `root`, in which the path is then looked up.
    pub root_header: Option<String>,
    /// The rules that apply to the app's headers before the file is sent with them.
    pub headers: Vec<HeaderRule>,
}

/// The `basic_auth` setting: HTTP Basic authentication against a password file.
#[derive(Debug)]
pub struct BasicAuth {
    /// The realm that the browser shows. It has no control characters.
    pub realm: String,
    /// An htpasswd file.
    pub file: FileRef,
}

/// The `forward_auth` setting: an external service that authorizes each request, like nginx's `auth_request`.
#[derive(Debug)]
pub struct ForwardAuth {
    /// The service, as an index into `Config::upstreams`.
    pub upstream: usize,
    /// The host and port of the URL.
    pub authority: String,
    /// The path and query of the URL.
    pub target: String,
    /// The headers of the service's response that are copied into the request to the app.
    pub copy_headers: Vec<String>,
    /// The URL to redirect the client to if the service answers 401.
    pub sign_in: Option<Template>,
}

/// The `rate_limit` setting. All routes that inherit one limit share its counters.
#[derive(Debug)]
pub struct RateLimit {
    /// Identifies the limit across workers and reloads, by its site and route and not by its line number.
    pub id: String,
    /// The time between two requests at the configured rate (the GCRA emission interval).
    pub interval: Duration,
    /// How many requests may come at once.
    pub burst: u32,
    /// The key that requests are counted by, such as `{client_ip}`.
    pub key: Template,
}

/// The `concurrency_limit` setting. All routes that inherit one limit share its counts.
#[derive(Debug)]
pub struct ConcurrencyLimit {
    /// Identifies the limit across workers and reloads, like [`RateLimit::id`].
    pub id: String,
    /// The most requests in flight for one key.
    pub max: u32,
    /// The key that requests are counted by, such as `{client_ip}`.
    pub key: Template,
}
