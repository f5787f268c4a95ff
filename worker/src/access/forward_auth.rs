//! `forward_auth`: asks a service whether a request may come in, and who has sent it.

use conf::{ForwardAuth, Settings};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::{
    access::guard,
    log::log,
    message::{Field, Fields, Method, Name, Request, RequestError, Response, Status, template, via},
    upstream::{Subrequest, UpstreamError, UpstreamRequest, Upstreams},
};

/// The longest body of the service's response that is passed on. Our own error page replaces a longer one.
const MAX_PAGE: usize = 256 << 10;

/// The bytes that must be percent-encoded in a path (RFC 3986 section 3.3).
const NOT_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'?').add(b'\\');
/// `NOT_IN_PATH` for a path that is percent-encoded already.
const NOT_IN_SPELLING: &AsciiSet = &NOT_IN_PATH.remove(b'%');

/// Fields about the resource or the request body, which the subrequest leaves out.
const WITHHELD: [Name; 9] = [
    Name::AcceptEncoding,
    Name::ContentEncoding,
    Name::ContentType,
    Name::IfMatch,
    Name::IfModifiedSince,
    Name::IfNoneMatch,
    Name::IfRange,
    Name::IfUnmodifiedSince,
    Name::Range,
];

/// Admits the request if the service responds with a 2xx, and copies that response's `copy_headers` into the request.
///
/// The service is asked about the URL as the client spelled it, so that a login leads back there. If routes or apps
/// read that path in other ways, or it leads to the guarded path `alias`, the service must agree to each of those too.
pub async fn admit(
    upstreams: &Upstreams,
    auth: &ForwardAuth,
    settings: &Settings,
    alias: Option<&[u8]>,
    request: &mut Request,
) -> Result<(), RequestError> {
    // A URL that starts with two slashes, or a slash and a backslash, would lead a browser to another host.
    let spelled =
        format!("/{}", percent_encode(request.uri.path().trim_start_matches('/').as_bytes(), NOT_IN_SPELLING));
    let (mut response, mut page) = send_subrequest(upstreams, auth, settings, request, &spelled).await?;
    for path in other_paths(request, alias).iter().filter(|&path| *path != spelled) {
        if !is_success(&response) {
            break;
        }
        match send_subrequest(upstreams, auth, settings, request, path).await? {
            (other, _) if is_success(&other) => {
                let cookies = other.fields.iter().filter(|field| field.known == Name::SetCookie);
                let is_new = |cookie: &Field<'_>| response.fields.all(Name::SetCookie).all(|old| old != cookie.value);
                response.fields.append(&cookies.filter(is_new).collect());
            }
            refusal => (response, page) = refusal,
        }
    }
    let cookies: Fields = response.fields.iter().filter(|field| field.known == Name::SetCookie).collect();
    match (response.status, &auth.sign_in, page) {
        (Status(200..300), ..) => {
            strip_headers(&auth.copy_headers, &mut request.head.fields);
            let copied = response.fields.iter().filter(|field| auth.copy_headers.iter().any(|name| field.is(name)));
            copied.for_each(|field| request.head.fields.push_field(field));
            // A service may renew its session cookie with a 2xx, so the cookie goes on to the client.
            if cookies.has(Name::SetCookie) {
                request.cookies_to_set.get_or_insert_default().append(&cookies);
            }
            Ok(())
        }
        (Status::UNAUTHORIZED, Some(sign_in), _) => {
            let redirect = Response::of(Status::FOUND, cookies, None);
            Err(redirect.with(Name::Location, template::url(sign_in, request, &request.uri)?).into())
        }
        (Status::SWITCHING_PROTOCOLS, ..) => {
            log!(Error, request = request, "forward_auth at {} switches protocols unasked", auth.authority);
            Err(Status::BAD_GATEWAY.into())
        }
        (_, _, Some(page)) => Err(RequestError::Verbatim(Box::new((response, page)))),
        (_, _, None) => {
            response.fields.retain(|field| !matches!(field.known, Name::ContentType | Name::ContentEncoding));
            Err(response.into())
        }
    }
}

fn is_success(response: &Response) -> bool {
    (200..300).contains(&response.status.0)
}

/// Returns the path as routes see it, as apps may read it, and `alias`, each encoded again.
fn other_paths(request: &Request, alias: Option<&[u8]>) -> Vec<String> {
    let readings = guard::readings(&request.uri);
    // The client's own spelling stands for the reading that keeps `%2F`.
    let readings = readings.iter().map(Vec::as_slice).filter(|path| !path.windows(3).any(|it| it == b"%2F"));
    let paths = [request.uri.decoded()].into_iter().chain(readings).chain(alias);
    let mut paths: Vec<_> = paths.map(|path| percent_encode(path, NOT_IN_PATH).to_string()).collect();
    paths.dedup();
    paths
}

/// Removes the client's fields with these names, in any spelling that an app might take for them.
pub fn strip_headers(names: &[String], fields: &mut Fields) {
    let is_one = |field: Field<'_>| names.iter().any(|name| field.is_like(name));
    fields.retain(|field| !is_one(field));
    // Remove the names from `Connection` too, or `Connection: Remote-User` would make the proxy drop the real field.
    if fields.has(Name::Connection) {
        let options = fields.list(Name::Connection).filter(|option| !is_one(Field::new(option, b"")));
        let options = options.collect::<Vec<_>>().join(&b", "[..]);
        fields.set(Name::Connection, options);
    }
}

async fn send_subrequest(
    upstreams: &Upstreams,
    auth: &ForwardAuth,
    settings: &Settings,
    request: &Request,
    path: &str,
) -> Result<(Response, Option<Vec<u8>>), Status> {
    let fields = subrequest_fields(auth, request, path);
    let head =
        UpstreamRequest { method: &Method::Get, target: &auth.target, fields: &fields, length: Some(0), params: None };
    let mut subrequest = Subrequest::new(Some(request), MAX_PAGE);
    let upstream = &upstreams.all[auth.upstream];
    upstream
        .exchange(&head, request, &settings.timeouts, &mut subrequest)
        .await
        .map_err(|UpstreamError::Upstream(status)| status)?;
    let response = subrequest.response.ok_or(Status::BAD_GATEWAY)?;
    // The access log names the service as the upstream only if its response goes to the client.
    request.upstream.borrow_mut().take_if(|_| is_success(&response));
    Ok((response, subrequest.body))
}

/// Builds the fields of the subrequest. The service decides by them, so they hold the values that the request was
/// routed by. Even a trusted peer's values are replaced, since it may just have passed on the client's.
fn subrequest_fields(auth: &ForwardAuth, request: &Request, path: &str) -> Fields {
    let host = request.port().map_or_else(|| request.host().into(), |port| format!("{}:{port}", request.host()));
    let uri = request.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let (method, scheme, client) = (request.method.as_str(), request.client.scheme(), request.client.ip.to_string());
    let url = format!("{scheme}://{host}{uri}");
    let facts: [(&str, &str); _] = [
        ("Host", &auth.authority),
        ("X-Forwarded-Method", method),
        ("X-Forwarded-Proto", scheme),
        ("X-Forwarded-Host", &host),
        ("X-Forwarded-Uri", &uri),
        ("X-Forwarded-For", &client),
        ("X-Real-IP", &client),
        ("X-Original-Method", method),
        ("X-Original-URI", &uri),
        ("X-Original-URL", &url),
    ];
    let mut fields = request.forwardable_fields(false);
    fields.retain(|field| !WITHHELD.contains(&field.known) && !facts.iter().any(|(name, _)| field.is_like(name)));
    facts.iter().for_each(|(name, value)| fields.push_field(Field::new(name.as_bytes(), value.as_bytes())));
    fields.push(Name::XRequestId, request.id());
    via::add(&mut fields, request.version);
    fields
}
