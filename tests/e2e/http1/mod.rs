//! HTTP/1.0 and HTTP/1.1 towards clients, by RFC 9110 and RFC 9112.

mod bodies;
mod connections;
mod fairness;
mod framing;
mod limits;

/// A route that echoes the request's target in `X-Uri` and its host in `X-Host`.
const MIRROR: &str = r#"
    [[site.route]]
    respond = { status = 200, body = "hello" }
    response_headers = { X-Uri = "{uri}", X-Host = "{host}" }
"#;
