//! The `fastcgi` handler, and the variables of RFC 3875 that every FastCGI request has.

use conf::{FastCgi, Rewrite, Route, Template};

use super::proxy::{ProxyRequest, request_method};
use crate::{
    context::Worker,
    message::{Fields, Refusal, Reply, Request, RequestError, Source, Status, template},
    proto::fastcgi::Params,
};

const TOO_LONG: Refusal = Refusal::new(Status::FIELDS_TOO_LARGE, "FastCGI takes no header or URL of 64 KiB or more");

pub async fn run(
    worker: &'static Worker,
    route: &'static Route,
    app: &'static FastCgi,
    request: &Request,
    body: &mut impl Source,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    let params = move |request: &_, fields: &_, length| params(route, app, request, fields, length).map(Some);
    ProxyRequest::new(worker, app.upstream, route, request).run_with(params, body, reply).await
}

/// Builds the variables of a `fastcgi` route. The whole path is the script's name, unless `strip_prefix` splits it into
/// the app's mount point and PATH_INFO.
pub fn params(
    route: &Route,
    app: &FastCgi,
    request: &Request,
    fields: &Fields,
    length: Option<u64>,
) -> Result<Params, RequestError> {
    let (mut params, path) = (common_params(route, request, fields, length), request.target().decoded());
    match stripped_prefix(route, request) {
        Some(prefix) => set_script(&mut params, prefix, &request.uri.decoded()[prefix.len()..]),
        None => set_script(&mut params, path, b""),
    }
    with_own(params, &app.params, request)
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

/// Adds the route's own variables, which override the others.
pub fn with_own(mut params: Params, own: &[(String, Template)], request: &Request) -> Result<Params, RequestError> {
    own.iter().for_each(|(name, value)| params.set(name, template::text(value, request)));
    if params.fit_records() { Ok(params) } else { Err(TOO_LONG.into()) }
}

/// Returns the prefix that `strip_prefix` has dropped. SCRIPT_NAME keeps it, since apps learn from it where they are
/// mounted.
pub fn stripped_prefix<'a>(route: &Route, request: &'a Request) -> Option<&'a [u8]> {
    let (whole, rest) = (request.uri.decoded(), request.target().decoded());
    matches!(route.rewrite, Some(Rewrite::StripPrefix)).then(|| whole.strip_suffix(rest).unwrap_or(whole))
}
