//! The FastCGI variables of a request: those of RFC 3875, and the others that PHP apps expect.

use std::{os::unix::ffi::OsStrExt, path::Path};

use conf::{Php, Rewrite, Route};

use super::Script;
use crate::{
    message::{Fields, Refusal, Request, RequestError, Status, template},
    proto::fastcgi::Params,
};

const TOO_LONG: Refusal = Refusal::new(Status::FIELDS_TOO_LARGE, "FastCGI takes no header or URL of 64 KiB or more");

/// Builds the variables. `root` is the directory as php-fpm sees it, `fields` are those that an upstream gets, and
/// `length` is that of the body.
pub fn params(
    route: &Route,
    php: &Php,
    root: &Path,
    script: &Script<'_>,
    request: &Request,
    fields: &Fields,
    length: Option<u64>,
) -> Result<Params, RequestError> {
    let (root, client) = (root.as_os_str().as_bytes(), &request.client);
    let name = [stripped_prefix(route, request), &script.path].concat();
    let mut params = Params::of_fields(fields);
    params.set("GATEWAY_INTERFACE", "CGI/1.1");
    params.set("SERVER_SOFTWARE", "turnpike");
    params.set("SERVER_PROTOCOL", request.version.as_str());
    params.set("SERVER_NAME", request.host().into_owned());
    params.set("SERVER_PORT", request.port().unwrap_or(if client.https { 443 } else { 80 }).to_string());
    params.set("REMOTE_ADDR", client.ip.to_string());
    params.set("REQUEST_SCHEME", client.scheme());
    params.set("REQUEST_METHOD", request.method.as_str());
    params.set("REQUEST_URI", request.uri.as_str());
    params.set("QUERY_STRING", request.target().query().unwrap_or_default());
    params.set("DOCUMENT_ROOT", root);
    params.set("DOCUMENT_URI", [&name[..], &script.path_info].concat());
    params.set("SCRIPT_NAME", name);
    params.set("SCRIPT_FILENAME", [root.strip_suffix(b"/").unwrap_or(root), &script.path].concat());
    // php-cgi refuses to run without this variable (`cgi.force_redirect`).
    params.set("REDIRECT_STATUS", "200");
    if !script.path_info.is_empty() {
        params.set("PATH_INFO", &*script.path_info);
    }
    // WebDAV servers tell an empty file from an upload of unknown length by this variable.
    let expects_body = matches!(request.method.as_str(), "POST" | "PUT" | "PATCH");
    if let Some(length) = length.filter(|&length| length > 0 || expects_body) {
        params.set("CONTENT_LENGTH", length.to_string());
    }
    if let Some(port) = client.port.filter(|_| client.ip == client.peer) {
        params.set("REMOTE_PORT", port.to_string());
    }
    if let Some(address) = client.local.ip() {
        params.set("SERVER_ADDR", address.to_string());
    }
    if client.https {
        params.set("HTTPS", "on");
    }
    if let Some(user) = &request.user {
        params.set("AUTH_TYPE", "Basic");
        params.set("REMOTE_USER", user.as_str());
    }
    php.params.iter().for_each(|(name, value)| params.set(name, template::text(value, request)));
    if params.fit_records() { Ok(params) } else { Err(TOO_LONG.into()) }
}

/// Returns the prefix that `strip_prefix` has dropped. SCRIPT_NAME keeps it, since apps learn from it where they are
/// mounted.
fn stripped_prefix<'a>(route: &Route, request: &'a Request) -> &'a [u8] {
    let (whole, rest) = (request.uri.decoded(), request.target().decoded());
    match route.rewrite {
        Some(Rewrite::StripPrefix) => whole.strip_suffix(rest).unwrap_or(whole),
        _ => b"",
    }
}
