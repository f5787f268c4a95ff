//! `fallback`: the file that is served for missing paths.

use conf::{DocumentRoot, Route, Settings};

use super::{Candidate, FileRequest, FileRole, Outcome, directories::Directories, hidden::is_hidden};
use crate::{
    access::guard,
    context::Worker,
    fs::{Root, is_php_name},
    message::{Name, Reply, Request, RequestError, Status, coding::weighted},
    mime,
};

/// Sends the file at `path` from the first directory that has it.
pub(super) async fn send(
    worker: &'static Worker,
    route: &'static Route,
    root: &'static DocumentRoot,
    path: &[u8],
    request: &Request,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    guard::check_fallback(request, path)?;
    let settings = &*route.settings;
    for dir in Directories::of(worker, root, settings, request).await?.open_to(&Candidate::constant(path)) {
        let file_request =
            FileRequest { worker, root: Root { dir, settings }, path, request, role: FileRole::Fallback, recall: None };
        if file_request.answer(reply).await? == Outcome::Served {
            return Ok(());
        }
    }
    Err(Status::NOT_FOUND.into())
}

/// Whether the file at `fallback` stands in for `path`, which is missing.
///
/// A page is of no use to a client that wants a script or an image, and a 200 would hide the broken link.
pub fn fallback_applies(fallback: &[u8], path: &[u8], request: &Request, settings: &Settings) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    if is_hidden(path, settings) || settings.hide.php_source && is_php_name(name) {
        return false;
    }
    !mime::is_asset(path) || mime::is_asset(fallback) || asks_for_page(request)
}

/// Whether `Accept` names `text/html`, which browsers do only when they navigate.
fn asks_for_page(request: &Request) -> bool {
    let mut members = request.fields.list(Name::Accept).map(weighted);
    members.any(|(name, weight)| name.eq_ignore_ascii_case(b"text/html") && weight > 0)
}
