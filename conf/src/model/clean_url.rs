//! Inverts a candidate of `try_files`: finds the paths that lead to a file, so that their guards cover it.

use super::{NamePatterns, Placeholder, Template, TemplatePart};

/// Linux's NAME_MAX. No file has a longer name.
const MAX_NAME: usize = 255;

/// A candidate that gives a file a second URL, such as `{path}.html` or `/{cookie.lang}{path}`.
#[derive(Debug)]
pub struct CleanUrl {
    /// The candidate as the config has it.
    pub candidate: Template,
    /// Whether it has a placeholder besides `{path}`. Another request may send any value, so each matches any name.
    pub is_variable: bool,
    /// The names before `{path}`.
    before: Vec<NamePatterns>,
    /// What is appended to the last name of the path.
    suffix: NamePatterns,
    /// The names after that.
    after: Vec<NamePatterns>,
}

impl CleanUrl {
    /// Returns `None` for a candidate that has no `{path}`, or adds only slashes to it.
    pub(crate) fn new(candidate: &Template) -> Option<Self> {
        let at = candidate.parts.iter().position(|part| *part == TemplatePart::Request(Placeholder::Path))?;
        let (before, after) = (with_stars(&candidate.parts[..at]), with_stars(&candidate.parts[at + 1..]));
        let (suffix, after) = after.split_once('/').unwrap_or((&after, ""));
        let pattern = |name: &str| NamePatterns(vec![name.into()]);
        let names = |path: &str| path.split('/').filter(|name| !name.is_empty()).map(pattern).collect::<Vec<_>>();
        let (before, after) = (names(&before), names(after));
        (before.len() + suffix.len() + after.len() > 0).then(|| Self {
            candidate: candidate.clone(),
            is_variable: candidate.parts.iter().filter(|part| !matches!(part, TemplatePart::Text(_))).count() > 1,
            before,
            suffix: pattern(suffix),
            after,
        })
    }

    /// Whether the candidate is `{path}` with fixed text after it, and so means the same in any directory.
    pub fn only_appends(&self) -> bool {
        self.before.is_empty() && !self.is_variable
    }

    /// Calls `visit` with each path for which the candidate can name `file`, up to the first error.
    pub fn sources<E>(&self, file: &[u8], mut visit: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let Some(middle) = self.between_names(file) else { return Ok(()) };
        let name_start = middle.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        if middle.len() - name_start > MAX_NAME {
            return Ok(());
        }
        for end in (name_start..=middle.len()).filter(|&end| self.suffix.matches(&middle[end..])) {
            visit(&middle[..end])?;
            if end == middle.len() && !self.after.is_empty() {
                visit(&[middle, b"/"].concat())?;
            }
        }
        Ok(())
    }

    /// Strips the names of `before` and `after` from `file`. The rest is empty, or starts with a slash.
    fn between_names<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let rest = self.before.iter().try_fold(file, |rest, pattern| {
            let name = rest.strip_prefix(b"/")?.split(|&byte| byte == b'/').next()?;
            (!name.is_empty() && pattern.matches(name)).then(|| &rest[1 + name.len()..])
        })?;
        self.after.iter().try_rfold(rest, |rest, pattern| {
            let slash = rest.iter().rposition(|&byte| byte == b'/')?;
            pattern.matches(&rest[slash + 1..]).then(|| &rest[..slash])
        })
    }
}

/// Spells out `parts`, with a star for each placeholder.
fn with_stars(parts: &[TemplatePart]) -> String {
    parts.iter().map(|part| if let TemplatePart::Text(text) = part { text } else { "*" }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a candidate in which `P` is `{path}`, and `Q` another placeholder.
    fn clean_url(text: &str) -> Option<CleanUrl> {
        let part = |character| match character {
            'P' => TemplatePart::Request(Placeholder::Path),
            'Q' => TemplatePart::Request(Placeholder::Query),
            other => TemplatePart::Text(other.into()),
        };
        CleanUrl::new(&Template { parts: text.chars().map(part).collect() })
    }

    #[test]
    fn a_file_has_every_path_as_a_source_that_any_values_lead_to_it() {
        for (candidate, file, expected) in [
            ("P.html", "/a/b.html", &["/a/b"][..]),
            ("P.html", "/a.html/b", &[]),
            ("P/index.html", "/a/index.html", &["/a", "/a/"]),
            ("P/index.html", "/index.html", &["", "/"]),
            ("/cache/P", "/cache/a", &["/a"]),
            ("/cache/P", "/cached/a", &[]),
            ("/QP", "/en/a/b", &["/a/b"]),
            ("/v-Q/P/", "/w-1/a", &[]),
            ("P.Q.html", "/a.b.en.html", &["/a", "/a.b"]),
            ("PQ", &format!("/{}", "a".repeat(256)), &[]),
        ] {
            let mut found = Vec::new();
            let visited = clean_url(candidate).unwrap().sources(file.as_bytes(), |path| {
                found.push(String::from_utf8(path.into())?);
                Ok::<_, std::string::FromUtf8Error>(())
            });
            assert_eq!(visited, Ok(()));
            assert_eq!(found, expected, "{candidate} {file}");
        }
        assert!(["P", "/P/", "/Q.html"].into_iter().all(|candidate| clean_url(candidate).is_none()));
    }
}
