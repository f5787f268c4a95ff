//! HTTP/1.0 and HTTP/1.1 towards clients, by RFC 9110 and RFC 9112.

mod bodies;
mod connections;
mod fairness;
mod framing;
mod limits;

/// Answers each target with itself in `X-Uri`.
const MIRROR: &str = r#"
    [[site.route]]
    respond = { status = 200, body = "hello" }
    response_headers = { X-Uri = "{uri}", X-Host = "{host}" }
"#;
