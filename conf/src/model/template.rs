//! Text with placeholders.

/// Text whose placeholders are filled in for each request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template {
    /// In order.
    pub parts: Vec<Part>,
}

/// A piece of a template.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    /// The operator's own text, checked at load to be fit for the place where it lands.
    Text(String),
    /// A fact of the request.
    Request(Placeholder),
    /// A fact of the outcome. Only log formats have these.
    Outcome(LogPlaceholder),
}

/// A fact of the request.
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
    /// `{uri}`: the path, and the query with its `?` if there is one.
    Uri,
    /// `{client_ip}`.
    ClientIp,
    /// `{request_id}`.
    RequestId,
    /// `{client_subject}`: the subject of the verified client certificate.
    ClientSubject,
    /// `{user}`: the name that `basic_auth` let in.
    User,
    /// `{header.NAME}`.
    Header(String),
    /// `{cookie.NAME}`.
    Cookie(String),
    /// `{1}` to `{9}`.
    Capture(usize),
}

/// A fact of the outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogPlaceholder {
    /// `{time}`, by RFC 3339.
    Time,
    /// `{status}`.
    Status,
    /// `{bytes_sent}`, of the body.
    BytesSent,
    /// `{bytes_received}`, of the body.
    BytesReceived,
    /// `{duration}`, in seconds.
    Duration,
    /// `{protocol}`.
    Protocol,
    /// `{site}`.
    Site,
    /// `{upstream}`: the address that answered.
    Upstream,
    /// `{upstream_status}`.
    UpstreamStatus,
    /// `{upstream_duration}`: seconds until its head came.
    UpstreamDuration,
}
