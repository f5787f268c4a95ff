//! The priority of a response (RFC 9218).

/// The priority parameters of one response (section 4).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Priority {
    /// From 0, the most urgent, to 7.
    pub urgency: u8,
    /// Whether the client can use the response in parts. Such responses take turns, and the others go one by one.
    pub incremental: bool,
}

impl Priority {
    /// The priority of a request with no signal. It is incremental, unlike the protocol's default, because the client
    /// may be a proxy or a gRPC channel, whose streams must not wait for each other (section 13.1).
    pub const UNSIGNALLED: Self = Self { urgency: 3, incremental: true };

    /// Reads the value of a `priority` field or of a PRIORITY_UPDATE frame. Ignores what it does not know.
    pub fn parse(value: &[u8]) -> Self {
        let mut priority = Self { urgency: 3, incremental: false };
        for member in value.split(|&byte| byte == b',') {
            let without_parameters = member.split(|&byte| byte == b';').next().unwrap_or_default();
            match without_parameters.trim_ascii() {
                [b'u', b'=', digit @ b'0'..=b'7'] => priority.urgency = digit - b'0',
                b"i" | b"i=?1" => priority.incremental = true,
                b"i=?0" => priority.incremental = false,
                _ => {}
            }
        }
        priority
    }
}
