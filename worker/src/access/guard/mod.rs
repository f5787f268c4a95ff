//! Finds the guards that a request must pass besides those of its own route.
//!
//! An *alias* is another URL for what a request reaches: the index file of its directory, its script without PATH_INFO,
//! the same file under another route's `root`, a path that `try_files` resolves to that file, or a spelling that an app
//! takes for the same path. If an alias belongs to a route with guards that the request has not passed, these functions
//! return that route. The pipeline then applies its guards and runs the handler again, so a handler must ask before it
//! reads the body or starts a response.

mod fields;
mod matching;
mod search;
mod spelling;

use conf::{Action, Matcher};

use self::search::{AliasKind, AliasSearch};
use crate::message::{Alias, Request};

pub use self::{
    matching::{check_address, check_ip, holds},
    spelling::readings,
};

/// The extensions of precompressed files.
const SIBLINGS: [&[u8]; 3] = [b".gz", b".br", b".zst"];
/// The fields from which frameworks take the method in place of the real one. They also read the parameter `_method`.
const METHOD_OVERRIDES: [&str; 3] = ["X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"];
/// The most method overrides in a request. Each costs a pass over the routes, so a request with more gets 404.
const MAX_OVERRIDES: usize = 3;
/// The most bytes in all readings of one path. A request with more gets 404.
const MAX_READING_BYTES: usize = 64 << 10;
const PHP_INDEX: &[u8] = b"index.php";

/// The result of a check. The error is the first alias whose guards the request has yet to pass.
pub type GuardResult = Result<(), Box<Alias>>;

/// Checks the aliases that are known without looking at files. The pipeline calls this before the handler runs.
#[inline]
pub fn check_request(request: &Request) -> GuardResult {
    AliasSearch::new(request).map_or(Ok(()), |search| check_target(&search))
}

/// Checks the index file that answers for a directory. Like all paths here, `path` is relative to the route's `root`.
#[inline]
pub fn check_index(request: &Request, path: &[u8]) -> GuardResult {
    let Some(search) = AliasSearch::new(request) else { return Ok(()) };
    search.file(path, AliasKind::Name)?;
    check_moved_urls(&search, path)
}

/// Checks the file that answers in place of a missing one.
#[inline]
pub fn check_fallback(request: &Request, path: &[u8]) -> GuardResult {
    AliasSearch::new(request).map_or(Ok(()), |search| search.file(path, AliasKind::Fallback))
}

/// Checks a file or directory that a search has found for a request whose own path is `own`.
pub fn check_candidate(request: &Request, path: &[u8], own: &[u8]) -> GuardResult {
    let Some(search) = AliasSearch::new(request) else { return Ok(()) };
    // `check_request` has checked the request's own path.
    if path != own {
        // `/a.html` is a second name for `/a`, whereas any missing path may lead to another candidate.
        let kind = if path.starts_with(own) && own.len() > 1 { AliasKind::Name } else { AliasKind::Fallback };
        check_file_as(&search, path, kind)?;
    }
    check_moved_urls(&search, path)
}

/// Checks the script that is about to run.
pub fn check_script(request: &Request, script: &[u8], path_info: &[u8]) -> GuardResult {
    let Some(search) = AliasSearch::new(request) else { return Ok(()) };
    let (target, (directory, name)) = (request.target().decoded(), split_name(script));
    check_moved_urls(&search, script)?;
    if path_info.is_empty() {
        return search
            .file(script, if target == script || target == directory { AliasKind::Name } else { AliasKind::Fallback });
    }
    search.file(script, if search.is_rewritten() { AliasKind::Fallback } else { AliasKind::PathInfo })?;
    check_clean_urls(&search, script)?;
    let is_front_controller = matches!(&search.route.action, Action::Php(php)
        if php.front_controller.as_ref().is_some_and(|front| front.as_bytes() == script));
    if is_front_controller || name == PHP_INDEX {
        // Frameworks route `/index.php/admin` as they do `/admin`.
        let path = [directory, &path_info[1..]].concat();
        search.app_path(&path, AliasKind::Name)?;
        search.loose_spellings(&path)?;
    }
    if is_front_controller { Ok(()) } else { check_directory_of_index(&search, script) }
}

/// Whether a listing for this request has to ask `hides_entry`.
pub fn may_hide_entries(request: &Request) -> bool {
    AliasSearch::new(request).is_some()
}

/// Whether a listing leaves out an entry, because the request would be refused it or asked to log in. The path of a
/// directory ends with a slash.
pub fn hides_entry(request: &Request, path: &[u8]) -> bool {
    let search = AliasSearch::new(request).map(AliasSearch::for_listing);
    search.is_some_and(|search| check_file(&search, path).and_then(|()| check_moved_urls(&search, path)).is_err())
}

fn check_target(search: &AliasSearch<'_>) -> GuardResult {
    search.enclosing_directory()?;
    check_paths(search)?;
    check_method_overrides(search)?;
    if search.runs_app() && fields::are_ambiguous(search.map, search.request) {
        let search = search.with_loose_fields();
        search.own_path()?;
        check_paths(&search)?;
        check_method_overrides(&search)?;
    }
    Ok(())
}

fn check_method_overrides(search: &AliasSearch<'_>) -> GuardResult {
    let request = search.request;
    if !search.runs_app() || !search.map.has_methods {
        return Ok(());
    }
    let overrides = request.fields.iter().filter(|field| METHOD_OVERRIDES.iter().any(|name| field.is_like(name)));
    let methods = overrides.flat_map(|field| field.value.split(|&byte| byte == b',').map(<[u8]>::to_vec));
    for (count, method) in methods.chain(request.target().loose_parameter("_method")).enumerate() {
        if count == MAX_OVERRIDES {
            return Err(search.no_route(request.uri.decoded()));
        }
        let method = String::from_utf8_lossy(method.trim_ascii());
        let search = search.with_method(&method);
        search.own_path()?;
        check_paths(&search)?;
    }
    Ok(())
}

fn check_paths(search: &AliasSearch<'_>) -> GuardResult {
    let target = search.request.target();
    if !search.scope.dirs.is_empty() {
        check_file(search, target.decoded())?;
        // A route that searches calls `check_candidate` for what it finds.
        if search.route.action.root().is_some_and(|root| root.single().is_some()) {
            check_moved_urls(search, target.decoded())?;
        }
    }
    if !search.runs_app() {
        return Ok(());
    }
    search.app_path(target.decoded(), AliasKind::Name)?;
    // A route with `path` matches only exact URLs, so no other spelling can have led to it.
    if search.is_rewritten() || !matches!(search.route.matchers.first(), Some(Matcher::Path(_))) {
        search.loose_spellings(target.decoded())?;
        let readings = readings(target);
        if readings.iter().map(Vec::len).sum::<usize>() > MAX_READING_BYTES {
            return Err(search.no_route(search.request.uri.decoded()));
        }
        for path in readings {
            search.app_path(&path, AliasKind::Spelling)?;
            search.loose_spellings(&path)?;
        }
    }
    Ok(())
}

fn check_file(search: &AliasSearch<'_>, path: &[u8]) -> GuardResult {
    check_file_as(search, path, AliasKind::Name)
}

fn check_file_as(search: &AliasSearch<'_>, path: &[u8], kind: AliasKind) -> GuardResult {
    search.file(path, kind)?;
    if let Some(directory @ [_, ..]) = path.strip_suffix(b"/") {
        return search.file(directory, kind);
    }
    let original = SIBLINGS.iter().find_map(|ending| path.strip_suffix(*ending));
    original.map_or(Ok(()), |original| search.file(original, kind))?;
    check_clean_urls(search, original.unwrap_or(path))?;
    check_directory_of_index(search, original.unwrap_or(path))
}

/// Checks the paths that the site's `try_files` resolve to a file, since a guard on `/secret` covers `/secret.html` too.
fn check_clean_urls(search: &AliasSearch<'_>, file: &[u8]) -> GuardResult {
    for clean_url in search.map.clean_urls.iter().filter(|clean_url| !clean_url.is_variable) {
        let is_own = search.route.action.root().is_some_and(|root| root.try_files.contains(&clean_url.candidate));
        let kind = if is_own { AliasKind::Name } else { AliasKind::Directory };
        clean_url.sources(file, |path| search.file(path, kind))?;
    }
    Ok(())
}

/// The same for candidates that do more than append text. By `/{cookie.lang}{path}`, a guard on `/secret` covers
/// `/en/secret`. Nearly any path fits such a candidate, so a route that searches asks this only for what it has found.
fn check_moved_urls(search: &AliasSearch<'_>, file: &[u8]) -> GuardResult {
    let mut moving = search.map.clean_urls.iter().filter(|clean_url| !clean_url.only_appends());
    moving.try_for_each(|clean_url| check_file(&search.through(clean_url), file))
}

/// Checks the directory of an index file, since a guard on a directory's `path` covers its index too.
fn check_directory_of_index(search: &AliasSearch<'_>, path: &[u8]) -> GuardResult {
    let (directory, name) = split_name(path);
    let is_index = search.route.settings.index.iter().any(|index| index.as_bytes() == name)
        || name == PHP_INDEX && matches!(search.route.action, Action::Php(_));
    if !is_index {
        return Ok(());
    }
    search.file(directory, AliasKind::Directory)?;
    search.file(&directory[..directory.len().saturating_sub(1)], AliasKind::Directory)
}

/// Splits a path into its directory, with the final slash, and its file name.
fn split_name(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1))
}
