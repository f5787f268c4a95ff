//! A route's action: the handler that produces the response, with its options.

use super::{CgiProtocol, DocumentRoot, Template};

/// What a route does with a request.
#[derive(Debug)]
pub enum Action {
    /// `root`: serves static files.
    Files {
        /// The document root.
        root: DocumentRoot,
        /// What to do if the file does not exist.
        if_missing: IfMissing,
    },
    /// `proxy`: passes the request to the upstream with this index in `Config::upstreams`.
    Proxy(usize),
    /// `php`: runs scripts over FastCGI, and serves other files.
    Php(Php),
    /// `fastcgi` or `uwsgi`: passes every request to an app as CGI variables.
    Cgi(CgiApp),
    /// `redirect`: answers with a redirect.
    Redirect {
        /// The value of the `Location` header.
        to: Template,
        /// 301, 302, 303, 307 or 308.
        status: u16,
    },
    /// `respond`: answers with a fixed response. An error status with no body gets the error page.
    Respond {
        /// The status, from 200 to 599.
        status: u16,
        /// The body, as plain text with no placeholders.
        body: Option<String>,
    },
    /// `respond = "close"`: ends the connection or stream with no response.
    Close,
    /// `purge = true`: removes what the request names from the response cache.
    Purge,
    /// `metrics = true`: answers with the Prometheus metrics.
    Metrics,
    /// `status = true`: answers with the status page.
    Status,
}

// These matches have no wildcard arm, so that a new action cannot compile without stating what guards must cover.
impl Action {
    /// Returns the document root, if the action serves a directory.
    pub fn root(&self) -> Option<&DocumentRoot> {
        match self {
            Self::Files { root, .. } | Self::Php(Php { root, .. }) => Some(root),
            Self::Proxy(_)
            | Self::Cgi(_)
            | Self::Redirect { .. }
            | Self::Respond { .. }
            | Self::Close
            | Self::Purge
            | Self::Metrics
            | Self::Status => None,
        }
    }

    pub(crate) fn root_mut(&mut self) -> Option<&mut DocumentRoot> {
        if let Self::Files { root, .. } | Self::Php(Php { root, .. }) = self { Some(root) } else { None }
    }

    /// Returns the index in `Config::upstreams` of the upstream that the action may pass a request to.
    pub fn upstream(&self) -> Option<usize> {
        match self {
            Self::Proxy(index) | Self::Files { if_missing: IfMissing::Proxy(index), .. } => Some(*index),
            Self::Php(php) => Some(php.upstream),
            Self::Cgi(app) => Some(app.upstream),
            Self::Files { if_missing: IfMissing::NotFound | IfMissing::File(_), .. } => None,
            Self::Redirect { .. } | Self::Respond { .. } | Self::Close | Self::Purge | Self::Metrics | Self::Status => {
                None
            }
        }
    }
}

/// What a `root` route does with a request for a file that does not exist.
#[derive(Debug)]
pub enum IfMissing {
    /// Answers 404.
    NotFound,
    /// `fallback`: serves this path under the root. It starts with a slash and has no dot segments.
    File(String),
    /// `proxy`: passes the request to the upstream with this index in `Config::upstreams`.
    Proxy(usize),
}

/// A PHP application behind FastCGI.
#[derive(Debug)]
pub struct Php {
    /// The document root.
    pub root: DocumentRoot,
    /// The FastCGI upstream, as an index into `Config::upstreams`.
    pub upstream: usize,
    /// The script for paths that name no file. With `None` they get 404.
    pub front_controller: Option<String>,
    /// Whether the route sets `front_controller` itself. With `php_root`, that script need not exist under `root`.
    pub names_front_controller: bool,
    /// The scripts that may run, as paths or directory prefixes. An empty list allows all outside upload directories.
    pub entry_points: Vec<String>,
    /// `php_index`: whether a directory's index.php runs even if `index` does not list it.
    pub implies_index: bool,
    /// The extra FastCGI variables of `php_params`.
    pub params: Vec<(String, Template)>,
}

/// An application that finds its own way from the request's variables.
#[derive(Debug)]
pub struct CgiApp {
    /// The protocol, which is also that of the upstream.
    pub protocol: CgiProtocol,
    /// The upstream, as an index into `Config::upstreams`.
    pub upstream: usize,
    /// The extra variables of `fastcgi_params` or `uwsgi_params`.
    pub params: Vec<(String, Template)>,
}
