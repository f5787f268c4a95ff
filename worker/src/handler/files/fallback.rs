//! Decides which missing paths the `fallback` file is served for.

use conf::Settings;

use super::hidden::is_hidden;
use crate::{
    fs::is_php_name,
    message::{Name, Request, coding::weighted},
    mime,
};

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
