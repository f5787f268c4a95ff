//! The static file handler (`root`): finds the file, index or listing for a path.

mod directories;
mod fallback;
mod hidden;
mod inspect;
mod listing;
mod page;
mod search;
mod send;

use std::{cell::Cell, path::Path, rc::Rc};

use conf::{DocumentRoot, IfMissing, Level, Rewrite, Route, Settings};
use hidden::{is_dotfile, is_hidden, matches_pattern};

use crate::{
    access::guard,
    context::Worker,
    file_cache::{Entry, Found},
    fs::{FileKind, Root},
    message::{Fields, Method, Name, Reply, Request, RequestError, Response, Status, TransferResult},
    net::is_overload,
    runtime::JobError,
};

pub use fallback::fallback_applies;
pub use inspect::{PathStatus, inspect};
pub use search::{Candidate, Search};

/// Whether the file handler has responded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    Served,
    /// There is no such file. Nothing has been sent, so another handler may respond.
    Missing,
}

/// A request, and the file that it asks for.
#[derive(Clone, Copy)]
struct FileRequest<'a> {
    worker: &'static Worker,
    root: Root,
    path: &'a [u8],
    request: &'a Request,
    role: FileRole<'a>,
    /// Present if the file is one of several that a search tries.
    recall: Option<&'a Cell<search::Recall>>,
}

/// Why a file is sent.
#[derive(Clone, Copy)]
enum FileRole<'a> {
    /// The request's path names the file.
    Named,
    /// The file is the `fallback` for a missing one.
    Fallback,
    /// An app has named the file in `X-Accel-Redirect`, and sent these fields with it.
    Delegated(&'a Fields),
}

/// Handles a request on a route with `root`. Returns `Missing` only if the route has an upstream to go on to.
pub async fn run(
    worker: &'static Worker,
    route: &'static Route,
    root: &'static DocumentRoot,
    if_missing: &IfMissing,
    request: &Request,
    reply: &mut impl Reply,
) -> Result<Outcome, RequestError> {
    let path = path(route, request);
    let outcome = match root.single() {
        Some(_) if !is_get_or_head(request) || is_dotfile(path, &route.settings) => Outcome::Missing,
        Some(dir) => {
            let root = Root { dir, settings: &route.settings };
            let file_request = FileRequest { worker, root, path, request, role: FileRole::Named, recall: None };
            match worker.files.fresh(root, path) {
                Some(entry) => return file_request.send(entry, reply).await.map(|()| Outcome::Served),
                None => Box::pin(file_request.answer(reply)).await?,
            }
        }
        None => Box::pin(async { Search::new(worker, route, root, request).await?.serve_first(reply).await }).await?,
    };
    if outcome == Outcome::Served {
        return Ok(Outcome::Served);
    }
    match if_missing {
        IfMissing::Proxy(_) => Ok(Outcome::Missing),
        _ if route.tries_next => Err(RequestError::NextRoute),
        _ if !is_get_or_head(request) => {
            Err(RequestError::page_with(Status::METHOD_NOT_ALLOWED, Name::Allow, "GET, HEAD"))
        }
        IfMissing::File(fallback) if fallback_applies(fallback.as_bytes(), path, request, &route.settings) => {
            Box::pin(fallback::send(worker, route, root, fallback.as_bytes(), request, reply)).await?;
            Ok(Outcome::Served)
        }
        _ => Err(Status::NOT_FOUND.into()),
    }
}

/// Returns the path under the root that a request names.
#[inline(always)]
pub fn path<'a>(route: &Route, request: &'a Request) -> &'a [u8] {
    match (request.target().decoded(), &route.rewrite) {
        // The prefix by itself names the root as a directory, with no slash yet.
        (b"/", Some(Rewrite::StripPrefix)) if !request.uri.decoded().ends_with(b"/") => b"",
        (path, _) => path,
    }
}

/// Responds to any method with the file that an app has named in `X-Accel-Redirect`, and adds the fields `from_app`.
/// `path` is decoded as by `Uri::decoded`.
pub async fn serve_for_app(
    worker: &'static Worker,
    root: Root,
    path: &[u8],
    request: &Request,
    from_app: &Fields,
    reply: &mut impl Reply,
) -> Result<Outcome, RequestError> {
    if is_dotfile(path, root.settings) {
        return Ok(Outcome::Missing);
    }
    FileRequest { worker, root, path, request, role: FileRole::Delegated(from_app), recall: None }.answer(reply).await
}

/// Returns what kind of thing is at `path`, by the rules of `run` for dotfiles, hidden directories and symbolic
/// links. The last name is not matched against `hide`, since a script that may not be sent may still run. Nothing is
/// opened or cached.
pub async fn kind(
    worker: &'static Worker,
    root: &'static Path,
    path: &[u8],
    settings: &'static Settings,
) -> Result<FileKind, RequestError> {
    let root = Root { dir: root, settings };
    let directory = &path[..memchr::memrchr(b'/', path).unwrap_or(0)];
    match is_dotfile(path, settings) || matches_pattern(directory, settings) {
        true => Ok(FileKind::Missing),
        false if worker.files.fresh(root, path).is_some() => Ok(FileKind::File),
        false => root.stat(path).await.map(|meta| meta.kind).map_err(|error| failure(root, path, &error)),
    }
}

impl FileRequest<'_> {
    async fn answer(self, reply: &mut impl Reply) -> Result<Outcome, RequestError> {
        // A path that `hide` matches never enters the cache, so a cache hit needs no such check.
        if matches_pattern(self.path, self.root.settings) {
            return Ok(Outcome::Missing);
        }
        let found = if self.path.ends_with(b"/") { Found::Directory } else { self.find(self.path).await? };
        match (found, self.role) {
            (Found::File(entry), _) => self.send(entry, reply).await.map(|()| Outcome::Served),
            (Found::Directory, FileRole::Named | FileRole::Fallback) => self.directory(reply).await,
            _ => Ok(Outcome::Missing),
        }
    }

    async fn directory(self, reply: &mut impl Reply) -> Result<Outcome, RequestError> {
        let directory = [self.path.strip_suffix(b"/").unwrap_or(self.path), b"/"].concat();
        let needs_slash = matches!(self.role, FileRole::Named) && lacks_slash(self.path, self.request);
        match self.index(&directory).await? {
            None if !self.root.settings.listing => return Ok(Outcome::Missing),
            _ if needs_slash => add_slash(self.request, reply).await?,
            Some((path, entry)) => {
                guard::check_index(self.request, &path)?;
                FileRequest { path: &path, ..self }.send(entry, reply).await?;
            }
            None => return Box::pin(FileRequest { path: &directory, ..self }.list(reply)).await,
        }
        Ok(Outcome::Served)
    }

    async fn index(self, directory: &[u8]) -> Result<Option<(Vec<u8>, Rc<Entry>)>, RequestError> {
        for name in &self.root.settings.index {
            let path = [directory, name.as_bytes()].concat();
            if let Found::File(entry) = self.find(&path).await? {
                return Ok(Some((path, entry)));
            }
            // A script is never sent, but its guards keep a client from the listing or a later route in its place.
            if name.ends_with(".php") && guard::may_hide_entries(self.request) {
                let Root { dir, settings } = self.root;
                if Box::pin(kind(self.worker, dir, &path, settings)).await? == FileKind::File {
                    guard::check_index(self.request, &path)?;
                }
            }
        }
        Ok(None)
    }

    async fn find(self, path: &[u8]) -> Result<Found, RequestError> {
        let files = &self.worker.files;
        if let Some(found) = files.fresh(self.root, path).map(Found::File).or_else(|| self.recall_miss(path)) {
            return Ok(found);
        }
        let found = Box::pin(files.get(self.root, path)).await.map_err(|error| failure(self.root, path, &error))?;
        if self.recall.is_some() {
            files.remember(self.root, path, &found);
        }
        Ok(found)
    }
}

pub fn is_get_or_head(request: &Request) -> bool {
    matches!(request.method, Method::Get | Method::Head)
}

/// Whether the client's URL for a directory lacks the final slash, which relative links in its page need.
pub fn lacks_slash(directory: &[u8], request: &Request) -> bool {
    !directory.ends_with(b"/") && !request.uri.path().ends_with('/')
}

/// Redirects to the URL with a final slash. The status is 308, which keeps the method and body of a request for a
/// script.
pub async fn add_slash(request: &Request, reply: &mut impl Reply) -> TransferResult {
    // Browsers take what follows `//` or `/\` for a host.
    let path = request.uri.path().trim_start_matches('/').replace('\\', "%5C");
    let location = format!("/{path}/{}", &request.uri.as_str()[request.uri.path().len()..]);
    reply.send_whole(Response::new(Status::PERMANENT_REDIRECT, None).with(Name::Location, location), b"").await
}

/// Returns the status for a file that cannot be read, with the cause for the error log.
pub(super) fn failure(root: Root, path: &[u8], error: &JobError) -> RequestError {
    let file = root.join(path);
    let (status, level, cause) = if error.is_permission_denied() {
        (Status::FORBIDDEN, Level::Warn, format!(": {error}; the workers' user (server.user) needs access"))
    } else if is_overload(error) {
        (Status::SERVICE_UNAVAILABLE, Level::Warn, format!(" now: {error}"))
    } else {
        (Status::INTERNAL_SERVER_ERROR, Level::Error, format!(": {error}"))
    };
    RequestError::failed(status, level, format!("cannot read {}{cause}", file.display()))
}
