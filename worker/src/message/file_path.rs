//! Fills in the candidates of `try_files`. Whatever a client sends, the result is a path that stays under the root.

use conf::{Placeholder, Template, TemplatePart};

use super::{Request, template};

/// Linux's PATH_MAX. No file has a longer path.
const MAX_PATH: usize = 4096;

/// Returns the path that `candidate` names for a request whose decoded path under the root is `path`. It starts with a
/// slash, and has no dot segment, repeated slash or NUL. Returns `None` if the request's values make no such path.
pub fn expand(candidate: &Template, request: &Request, path: &[u8]) -> Option<Vec<u8>> {
    let mut file = Vec::with_capacity(path.len() + 32);
    file.push(b'/');
    append(&candidate.parts, request, path, &mut file)?;
    file.dedup_by(|one, other| (*one, *other) == (b'/', b'/'));
    let climbs = file.split(|&byte| byte == b'/').any(|name| matches!(name, b"." | b".."));
    (!climbs && file.len() <= MAX_PATH && !file.contains(&0)).then_some(file)
}

fn append(parts: &[TemplatePart], request: &Request, path: &[u8], file: &mut Vec<u8>) -> Option<()> {
    for part in parts {
        match part {
            TemplatePart::Text(text) => file.extend_from_slice(text.as_bytes()),
            TemplatePart::Request(Placeholder::Path) => file.extend_from_slice(path),
            TemplatePart::Request(placeholder) => {
                let value = template::value(placeholder, request, request.target());
                // Any value but a part of the path is one name. An empty one would drop a directory from the path.
                if !matches!(placeholder, Placeholder::Capture(_)) && (value.is_empty() || value.contains(&b'/')) {
                    return None;
                }
                file.extend_from_slice(&value);
            }
            _ => {}
        }
    }
    Some(())
}
