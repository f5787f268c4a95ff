//! Text with placeholders.

/// Text whose placeholders are filled in for each request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template {
    /// The literal text and placeholders, in order.
    pub parts: Vec<TemplatePart>,
}

/// A piece of a template.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TemplatePart {
    /// Literal text, which the loader has validated for the template's use.
    Text(String),
    /// A placeholder for a property of the request.
    Request(Placeholder),
    /// A placeholder for a property of the finished exchange. Only log formats have these.
    Outcome(LogPlaceholder),
}

/// A placeholder for a property of the request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Placeholder {
    /// `{scheme}`.
    Scheme,
    /// `{host}`: in lower case, with no port.
    Host,
    /// `{method}`.
    Method,
    /// `{path}`, as the client encoded it.
    Path,
    /// `{query}`, with no `?`.
    Query,
    /// `{&query}`: `&` and the query, or nothing if there is none.
    AndQuery,
    /// `{uri}`: the path, and the query with its `?` if there is one.
    Uri,
    /// `{client_ip}`.
    ClientIp,
    /// `{client_port}`: empty on a unix socket and behind a trusted proxy.
    ClientPort,
    /// `{unix_time}`: the seconds since 1970, with three decimals.
    UnixTime,
    /// `{request_id}`.
    RequestId,
    /// `{trace_id}`: the trace id in a valid W3C `traceparent` header.
    TraceId,
    /// `{client_subject}`: the subject of the verified client certificate.
    ClientSubject,
    /// `{user}`: the name that `basic_auth` let in.
    User,
    /// `{header.NAME}`.
    Header(String),
    /// `{cookie.NAME}`.
    Cookie(String),
    /// `{1}` to `{9}`: a capture group of the route's regex.
    Capture(usize),
}

/// A placeholder for a property of the finished exchange, for access logs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LogPlaceholder {
    /// `{time}`, in RFC 3339 format.
    Time,
    /// `{status}`.
    Status,
    /// `{bytes_sent}`: the length of the response body.
    BytesSent,
    /// `{bytes_received}`: the length of the request body.
    BytesReceived,
    /// `{duration}`, in seconds.
    Duration,
    /// `{protocol}`.
    Protocol,
    /// `{site}`.
    Site,
    /// `{cache}`: what the response cache has done.
    Cache,
    /// `{upstream}`: the address that answered.
    Upstream,
    /// `{upstream_status}`.
    UpstreamStatus,
    /// `{upstream_duration}`: the seconds until the upstream's response head arrived.
    UpstreamDuration,
    /// `{response.NAME}`: a header of the response, as the client got it.
    ResponseHeader(String),
}
