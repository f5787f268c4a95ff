//! The handler of `fastcgi` and `uwsgi`, and the variables of RFC 3875 that it shares with `php`.

use conf::{CgiApp, CgiProtocol, Rewrite, Route, Template};

use super::proxy::{ProxyRequest, request_method};
use crate::{
    context::Worker,
    message::{Fields, Refusal, Reply, Request, RequestError, Source, Status, template},
    proto::{cgi::Params, fastcgi, uwsgi},
};

const PAIR_TOO_LONG: Refusal =
    Refusal::new(Status::FIELDS_TOO_LARGE, "FastCGI takes no header or URL of 64 KiB or more");
const BLOCK_TOO_LONG: Refusal =
    Refusal::new(Status::FIELDS_TOO_LARGE, "uwsgi takes less than 64 KiB for the headers and the URL together");

pub async fn run(
    worker: &'static Worker,
    route: &'static Route,
    app: &'static CgiApp,
    request: &Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    let params = move |request: &_, fields: &_, length| params(route, app, request, fields, length).map(Some);
    ProxyRequest::new(worker, app.upstream, route, request).run_with(params, body, reply).await
}

/// Builds the variables of a route. `strip_prefix` splits the path into the app's mount point and PATH_INFO. Otherwise
/// the whole path is SCRIPT_NAME for FastCGI and PATH_INFO for uwsgi, as with nginx's stock parameters.
pub fn params(
    route: &Route,
    app: &CgiApp,
    request: &Request,
    fields: &Fields,
    length: Option<u64>,
) -> Result<Params, RequestError> {
    let (mut params, path) = (common_params(route, request, fields, length), request.target().decoded());
    match stripped_prefix(route, request) {
        Some(prefix) => set_script(&mut params, prefix, &request.uri.decoded()[prefix.len()..]),
        None if app.protocol == CgiProtocol::Uwsgi => set_script(&mut params, b"", path),
        None => set_script(&mut params, path, b""),
    }
    // A request for the mount point itself has an empty PATH_INFO, which many WSGI apps read without a default.
    if app.protocol == CgiProtocol::Uwsgi && params.iter().all(|(name, _)| name != b"PATH_INFO") {
        params.set("PATH_INFO", "");
    }
    with_own(app.protocol, params, &app.params, request)
}

/// Builds the variables that do not depend on a script. `fields` are those that an upstream gets, and `length` is that
/// of the body.
pub fn common_params(route: &Route, request: &Request, fields: &Fields, length: Option<u64>) -> Params {
    let (client, method) = (&request.client, request_method(route, request));
    let mut params = Params::of_fields(fields);
    params.set("GATEWAY_INTERFACE", "CGI/1.1");
    params.set("SERVER_SOFTWARE", "turnpike");
    params.set("SERVER_PROTOCOL", request.version.as_str());
    params.set("SERVER_NAME", request.host().into_owned());
    params.set("SERVER_PORT", request.port().unwrap_or(if client.https { 443 } else { 80 }).to_string());
    params.set("REMOTE_ADDR", client.ip.to_string());
    params.set("REQUEST_SCHEME", client.scheme());
    params.set("REQUEST_METHOD", method.as_str());
    params.set("REQUEST_URI", request.uri.as_str());
    params.set("QUERY_STRING", request.target().query().unwrap_or_default());
    // php-cgi refuses to run without this variable (`cgi.force_redirect`).
    params.set("REDIRECT_STATUS", "200");
    // WebDAV servers tell an empty file from an upload of unknown length by this variable.
    let expects_body = matches!(method.as_str(), "POST" | "PUT" | "PATCH");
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
    params
}

pub fn set_script(params: &mut Params, name: &[u8], path_info: &[u8]) {
    params.set("DOCUMENT_URI", [name, path_info].concat());
    params.set("SCRIPT_NAME", name);
    if !path_info.is_empty() {
        params.set("PATH_INFO", path_info);
    }
}

/// Adds the route's own variables, which override the others. Fails with 431 if the protocol cannot carry them all.
pub fn with_own(
    protocol: CgiProtocol,
    mut params: Params,
    own: &[(String, Template)],
    request: &Request,
) -> Result<Params, RequestError> {
    own.iter().for_each(|(name, value)| params.set(name, template::text(value, request)));
    match protocol {
        CgiProtocol::FastCgi if !fastcgi::fits(&params) => Err(PAIR_TOO_LONG.into()),
        CgiProtocol::Uwsgi if uwsgi::block_size(&params).is_none() => Err(BLOCK_TOO_LONG.into()),
        _ => Ok(params),
    }
}

/// Returns the prefix that `strip_prefix` has dropped. SCRIPT_NAME keeps it, since apps learn from it where they are
/// mounted.
pub fn stripped_prefix<'a>(route: &Route, request: &'a Request) -> Option<&'a [u8]> {
    let (whole, rest) = (request.uri.decoded(), request.target().decoded());
    matches!(route.rewrite, Some(Rewrite::StripPrefix)).then(|| whole.strip_suffix(rest).unwrap_or(whole))
}
