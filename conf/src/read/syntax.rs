//! Reads text that goes into an HTTP message: header names and values, and the parts of a URL.

use super::{Node, ValueError};
use crate::url;

/// The framing and hop-by-hop headers (RFC 9110 section 7.6.1, RFC 9112 section 6).
const FRAMING: [&str; 8] =
    ["connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"];

/// No-break and zero-width spaces, which get pasted in from web pages and word processors.
pub(crate) const INVISIBLE: [char; 5] = ['\u{a0}', '\u{200b}', '\u{202f}', '\u{2060}', '\u{feff}'];

/// Linux's PATH_MAX.
const MAX_PATH: usize = 4096;

/// Whether `text` is an HTTP token (RFC 9110 section 5.6.2).
pub(crate) fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

/// [`url::encode`], with the error to report for a malformed escape.
pub(super) fn encode_url(text: &str) -> Result<String, ValueError> {
    url::encode(text)
        .ok_or_else(|| ValueError::new("a `%` in a URL needs two hexadecimal digits after it", "a percent sign is %25"))
}

impl<'a> Node<'a> {
    /// Reads a single line of text, and rejects control characters.
    pub fn line(self) -> Option<&'a str> {
        let text = self.text()?;
        if let Some(space) = text.chars().find(|each| INVISIBLE.contains(each)) {
            let message = format!("`{}` holds the invisible character U+{:04X}", self.key, u32::from(space));
            self.warn(message, "if it came with pasted text, type the value again");
        }
        match text.chars().find(|&each| each.is_control() && each != '\t') {
            Some(control) => self.reject(format!("`{}` holds the control character {control:?}", self.key), ""),
            None => Some(text.trim_matches([' ', '\t'])),
        }
    }

    pub fn non_empty_line(self) -> Option<&'a str> {
        Some(self.line()?)
            .filter(|text| !text.is_empty())
            .or_else(|| self.reject(format!("`{}` is empty", self.key), ""))
    }

    /// Validates the name of a header that is only read.
    pub fn header_name(self, name: &str) -> Option<String> {
        if !is_token(name) {
            return self.reject(format!("`{name}` is not a header name"), "a name has no spaces and no colon");
        }
        Some(name.into())
    }

    /// Checks the name of a header that is set or removed.
    pub fn settable_header_name(self, name: &str) -> Option<String> {
        if FRAMING.iter().any(|framing| framing.eq_ignore_ascii_case(name)) {
            let hint = "Turnpike sets it for each connection; WebSockets and keep-alive need no setting";
            return self.reject(format!("`{name}` frames the message, so it cannot be changed"), hint);
        }
        self.header_name(name)
    }

    /// Validates and percent-encodes the path and query of a request that the server sends.
    pub fn request_target(self, target: &str) -> Option<String> {
        if !target.starts_with('/') || target.contains('#') {
            return self.reject(format!("`{target}` is not a path to request"), "it starts with `/` and has no `#`");
        }
        self.check(encode_url(target))
    }

    /// Reads a path in the form that routes are matched against: decoded, with no dot segments and no repeated slashes.
    pub fn normal_path(self) -> Option<&'a str> {
        let path = self.line()?;
        if !path.starts_with('/') {
            return self.reject(format!("`{}` must start with `/`", self.key), format!(r#"write "/{path}""#));
        }
        self.normal(path)
    }

    /// Reads the normalized path of a file under `root`. The leading slash is optional.
    pub fn path_under_root(self) -> Option<String> {
        let path = self.normal(self.non_empty_line()?)?;
        Some(format!("/{}", path.trim_start_matches('/')))
    }

    fn normal(self, path: &'a str) -> Option<&'a str> {
        if path.len() > MAX_PATH {
            return self.reject(format!("`{}` may have {MAX_PATH} bytes at most", self.key), "");
        }
        if path.contains("//") || path.split('/').any(|segment| matches!(segment, "." | "..")) {
            let hint = "a request's path has none by the time that it is matched";
            return self.reject(format!("`{}` cannot have `//`, `.` or `..` in it", self.key), hint);
        }
        Some(path)
    }
}
