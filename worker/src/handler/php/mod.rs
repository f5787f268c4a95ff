//! The `php` handler: runs the script that the path names, or else serves a file, or else runs the front controller.

mod document_root;
mod params;

use std::{borrow::Cow, path::Path};

use conf::{Php, Route, Settings};

use super::{
    files::{self, Candidate, Outcome, Search},
    proxy::ProxyRequest,
};
use crate::{
    access::guard,
    context::Worker,
    fs::FileKind,
    log::log,
    message::{Reply, Request, RequestError, Source, Status},
};
pub use document_root::document_root;
pub use params::params;

const INDEX: &str = "index.php";
/// The directories in which apps usually store what visitors send. A script there is most likely an attacker's.
const UPLOAD_DIRECTORIES: [&[u8]; 2] = [b"upload", b"uploads"];

/// A PHP script that exists and may run.
#[derive(Clone)]
pub struct Script<'a> {
    /// The directory of `root` that holds the script.
    pub dir: &'static Path,
    /// The script's path under that directory.
    pub path: Vec<u8>,
    /// The rest of the request's path, for PATH_INFO.
    pub path_info: Cow<'a, [u8]>,
}

pub async fn run(
    worker: &'static Worker,
    route: &'static Route,
    php: &'static Php,
    request: &Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    let Some(script) = script_or_file(worker, route, php, request, reply).await? else { return Ok(()) };
    let root = document_root(worker, route, script.dir).await?;
    let script = Script { path_info: script.path_info.into_owned().into(), dir: script.dir, path: script.path };
    let params =
        move |request: &_, fields: &_, length| params(route, php, &root, &script, request, fields, length).map(Some);
    Box::pin(ProxyRequest::new(worker, php.upstream, route, request).run_with(params, body, reply)).await
}

/// Returns the script to run, or `None` if a file or a redirect has been sent in its place.
pub async fn script_or_file<'a>(
    worker: &'static Worker,
    route: &'static Route,
    php: &'static Php,
    request: &'a Request,
    reply: &mut impl Reply,
) -> Result<Option<Script<'a>>, RequestError> {
    let search = Search::new(worker, route, &php.root, request).await?;
    let app = |dir| AppFiles { worker, php, dir, request, settings: &route.settings };
    let guarded = |script: Script<'a>| -> Result<_, RequestError> {
        guard::check_script(request, &script.path, &script.path_info)?;
        Ok(Some(script))
    };
    loop {
        for candidate in search.candidates() {
            let path = &*candidate.path;
            for dir in search.dirs.open_to(&candidate) {
                if candidate.takes_file
                    && let Some(length) = app(dir).named(path).await?
                {
                    search.check_guards(path)?;
                    let path_info = match &candidate.path {
                        Cow::Borrowed(path) => Cow::Borrowed(&path[length..]),
                        Cow::Owned(path) => Cow::Owned(path[length..].into()),
                    };
                    return guarded(Script { dir, path: path[..length].into(), path_info });
                }
                if search.is_known_missing(dir, &candidate) {
                    continue;
                }
                if candidate.takes_directory
                    && let Some(index) = app(dir).index(path).await?
                {
                    search.check_guards(path)?;
                    if files::lacks_slash(path, request) {
                        files::add_slash(request, reply).await?;
                        return Ok(None);
                    }
                    return guarded(Script { dir, path: index, path_info: Cow::default() });
                }
                if search.serve(dir, &candidate, reply).await? == Outcome::Served {
                    return Ok(None);
                }
            }
        }
        if !search.start_over() {
            break;
        }
    }
    if route.tries_next {
        return Err(RequestError::NextRoute);
    }
    let path = php.front_controller.as_ref().ok_or(Status::NOT_FOUND)?.as_bytes();
    let front_controller = |dir| Script { dir, path: path.into(), path_info: Cow::default() };
    // A container may hold the code while `root` has only the static files.
    let is_remote = php.names_front_controller && route.settings.php_root.is_some();
    let candidate = Candidate::constant(path);
    for dir in search.dirs.open_to(&candidate) {
        if is_remote && php.root.dirs.len() == 1 || app(dir).kind(path).await? == FileKind::File {
            return guarded(front_controller(dir));
        }
    }
    let first = search.dirs.open_to(&candidate).next().filter(|_| is_remote);
    guarded(front_controller(first.ok_or(Status::NOT_FOUND)?))
}

/// Looks up scripts in one directory of a PHP app's root.
#[derive(Clone, Copy)]
struct AppFiles<'r> {
    request: &'r Request,
    worker: &'static Worker,
    php: &'static Php,
    dir: &'static Path,
    settings: &'static Settings,
}

impl AppFiles<'_> {
    /// Returns the length of the script's name that the path starts with. It is looked up here, since php-fpm, given
    /// `/photo.jpg/x.php`, would go on to run the photo.
    async fn named(self, path: &[u8]) -> Result<Option<usize>, RequestError> {
        let segment_ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
        for script in segment_ends.map(|end| &path[..end]).filter(|script| script.ends_with(b".php")) {
            match self.kind(script).await? {
                FileKind::File if self.may_run(script) => return Ok(Some(script.len())),
                FileKind::Directory => {}
                FileKind::File | FileKind::Missing => break,
            }
        }
        Ok(None)
    }

    async fn index(self, path: &[u8]) -> Result<Option<Vec<u8>>, RequestError> {
        let takes_only_files = self.settings.index.is_empty() && !self.php.root.try_files.is_empty();
        if takes_only_files || self.kind(path).await? != FileKind::Directory {
            return Ok(None);
        }
        // A page takes precedence only over the scripts that are listed after it.
        let names = &self.settings.index;
        let listed = &names[..names.iter().rposition(|name| name.ends_with(".php")).map_or(0, |last| last + 1)];
        for name in listed.iter().map(String::as_str).chain(self.php.implies_index.then_some(INDEX)) {
            let path = [path.strip_suffix(b"/").unwrap_or(path), b"/", name.as_bytes()].concat();
            match (self.kind(&path).await?, name.ends_with(".php")) {
                (FileKind::File, true) if self.may_run(&path) => return Ok(Some(path)),
                // The script is the directory's index even though it may not run, so its guards cover the directory.
                (FileKind::File, true) if listed.iter().any(|own| own == name) => {
                    guard::check_index(self.request, &path)?
                }
                (FileKind::File, false) if files::is_get_or_head(self.request) => break,
                _ => {}
            }
        }
        Ok(None)
    }

    /// Whether `entry_points` lets an existing script run. Without that setting, the whole root is one entry.
    ///
    /// An entry does not cover an upload directory below it. Scripts there run only if an entry names that directory.
    fn may_run(self, script: &[u8]) -> bool {
        let Php { entry_points, front_controller, .. } = self.php;
        let whole_root = entry_points.is_empty().then_some("");
        let entries = entry_points.iter().chain(front_controller).map(String::as_str).chain(whole_root);
        let Some(nearest) = entries.filter(|entry| conf::is_under(script, entry)).map(str::len).max() else {
            return false;
        };
        let mut names = script[nearest..].split(|&byte| byte == b'/');
        let is_upload = names.any(|name| UPLOAD_DIRECTORIES.iter().any(|upload| name.eq_ignore_ascii_case(upload)));
        if is_upload {
            let (root, script) = (self.dir.display(), script.escape_ascii());
            log!(
                Warn,
                request = self.request,
                "{root}{script} does not run, since it is in an upload directory that entry_points does not name"
            );
        }
        !is_upload
    }

    fn kind(self, path: &[u8]) -> impl Future<Output = Result<FileKind, RequestError>> {
        files::kind(self.worker, self.dir, path, self.settings)
    }
}
