//! The response headers by which an app asks its proxy to send a file in its place.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path},
};

use conf::AccelRedirect;

use super::ProxyRequest;
use crate::{
    filter::headers,
    fs::Root,
    handler::files,
    log::log,
    message::{Fields, Name, Reply, RequestError, Response, Status, Uri},
};

/// The fields that name a file to send, as nginx, Apache, lighttpd and LiteSpeed spell them.
const FILE_FIELDS: [Name; 5] =
    [Name::XAccelRedirect, Name::XSendfile, Name::XSendfile2, Name::XLighttpdSendFile, Name::XLiteSpeedLocation];

/// Whether the app's head asks for a file that `accel_redirect` is to send.
///
/// Without that setting, the response would be an empty 200 that shows an inner path, so it fails. A trusted proxy
/// gets the head as it is, since it may be meant for that proxy.
#[inline]
pub fn asks_for_file(proxied: ProxyRequest<'_>, fields: &mut Fields) -> Result<bool, RequestError> {
    if fields.has_any(&FILE_FIELDS) { handle_file_fields(proxied, fields) } else { Ok(false) }
}

#[cold]
fn handle_file_fields(
    ProxyRequest { upstream, route, request, .. }: ProxyRequest<'_>,
    fields: &mut Fields,
) -> Result<bool, RequestError> {
    let names_file = |name: Name| fields.get(name).is_some_and(|path| !path.is_empty());
    let sends_file = !route.settings.accel_redirect.is_empty() && names_file(Name::XAccelRedirect);
    if !sends_file && request.client.trusted {
        return Ok(false);
    }
    if !sends_file && let Some(name) = FILE_FIELDS.into_iter().find(|&name| names_file(name)) {
        let advice = match name {
            Name::XAccelRedirect => "the route has no accel_redirect",
            _ => "only X-Accel-Redirect is obeyed: have the app send that, and set accel_redirect",
        };
        let (upstream, name) = (&upstream.config.name, name.as_str());
        log!(Error, request = request, "upstream {upstream} answers with {name}, but {advice}");
        return Err(Status::BAD_GATEWAY.into());
    }
    fields.retain(|field| match field.known {
        Name::XAccelRedirect => sends_file,
        name => !name.is_among(&FILE_FIELDS),
    });
    Ok(sends_file)
}

/// `accel_redirect`: answers with the file that the app's head names.
pub async fn send_file(
    ProxyRequest { worker, upstream, route, request }: ProxyRequest<'_>,
    Response { mut fields, .. }: Response,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    let refuse = |cause: String| {
        log!(Error, request = request, "upstream {}: {cause}", upstream.config.name);
        RequestError::from(Status::BAD_GATEWAY)
    };
    let target = String::from_utf8_lossy(fields.get(Name::XAccelRedirect).unwrap_or_default());
    // Many apps do not percent-encode the file name.
    let uri = Uri::parse(&target.replace(' ', "%20").replace('#', "%23")).ok();
    let fits = |prefix| uri.as_ref().is_some_and(|uri| uri.is_under(prefix));
    let accel = route.settings.accel_redirect.iter().filter(|it| fits(&it.prefix)).max_by_key(|it| it.prefix.len());
    let Some((accel, uri)) = accel.zip(uri) else {
        return Err(refuse(format!("X-Accel-Redirect {target} is no path under accel_redirect.prefix")));
    };
    let mut path = take_directory(accel, &mut fields).map_err(refuse)?;
    path.extend_from_slice(&uri.decoded()[accel.prefix.len()..]);
    fields.remove(Name::XAccelRedirect);
    headers::apply(&accel.headers, request, &mut fields);
    let root = Root { dir: &accel.root, settings: &route.settings };
    match files::serve_for_app(worker, root, &path, request, &fields, reply).await? {
        files::Outcome::Served => Ok(()),
        files::Outcome::Missing => Err(Status::NOT_FOUND.into()),
    }
}

/// Removes the field of `root_header`, and returns the directory that it names as a path under `root`.
fn take_directory(accel: &AccelRedirect, fields: &mut Fields) -> Result<Vec<u8>, String> {
    let Some(name) = &accel.root_header else { return Ok(Vec::new()) };
    let outside = || format!("{name} names no directory in accel_redirect.root");
    let dir = Path::new(OsStr::from_bytes(fields.named(name).next().ok_or_else(outside)?));
    let mut path = Vec::new();
    for component in dir.strip_prefix(&accel.root).map_err(|_| outside())?.components() {
        let Component::Normal(segment) = component else { return Err(outside()) };
        path.extend([b"/", segment.as_bytes()].concat());
    }
    fields.retain(|field| !field.is(name));
    Ok(path)
}
