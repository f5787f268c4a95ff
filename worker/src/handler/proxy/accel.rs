//! The response headers by which an app asks its proxy to send a file in its place.

use super::ProxyRequest;
use crate::{
    log::log,
    message::{Fields, Name, RequestError, Status},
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
