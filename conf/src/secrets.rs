//! Keeps the values of environment variables out of messages, by putting `${NAME}` back in their place.
//!
//! A value passes through many readers before some message quotes it, so the finished text is searched.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};

use crate::url;

/// Values shorter than this are not masked: a count or `/` would match all over a message.
const MIN_MASKED: usize = 4;
/// Values shorter than this are masked only as whole words.
const MIN_MASKED_ANYWHERE: usize = 8;

/// The values of the environment variables that a config uses, for masking them in messages.
#[derive(Default, Clone)]
pub struct Secrets {
    /// Each spelling of a value, with the `${NAME}` that it came from.
    spellings: BTreeMap<String, String>,
    /// An automaton over the spellings, and the replacement for each. It is built for the first message.
    finder: OnceLock<(AhoCorasick, Vec<String>)>,
}

impl Secrets {
    /// Records a variable's value, in each spelling that the value readers may turn it into.
    pub(crate) fn add(&mut self, name: &str, value: &str) {
        let value = value.trim();
        let as_path = value.trim_start_matches("./").trim_end_matches('/');
        let quoted = format!("{value:?}");
        let encoded = url::encode(value).unwrap_or_default();
        let is_flag = ["true", "false"].iter().any(|flag| value.eq_ignore_ascii_case(flag));
        for spelling in [value, as_path, &quoted[1..quoted.len() - 1], &encoded] {
            if spelling.len() >= MIN_MASKED && !is_flag && !self.spellings.contains_key(spelling) {
                self.spellings.insert(spelling.into(), format!("${{{name}}}"));
                self.finder.take();
            }
        }
    }

    /// Replaces each known value in `text` with its `${NAME}`, ignoring letter case.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.spellings.is_empty() {
            return text.into();
        }
        let (finder, names) = self.finder.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            let finder = builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest);
            let finder =
                finder.build(self.spellings.keys()).expect("an environment is far below the automaton's limits");
            (finder, self.spellings.values().cloned().collect())
        });
        let mut masked = String::with_capacity(text.len());
        finder.replace_all_with(text, &mut masked, |found, value, masked| {
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            let is_word = !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
            let is_name = before.ends_with("${") && after.starts_with(['}', ':']);
            let is_secret = !is_name && (is_word || value.len() >= MIN_MASKED_ANYWHERE);
            masked.push_str(if is_secret { &names[found.pattern()] } else { value });
            true
        });
        masked.into()
    }

    /// Like [`mask`](Self::mask), but also masks quoted parts of the variables that the config text `written` refers
    /// to.
    pub(crate) fn mask_with_parts(&self, text: &str, written: &str) -> String {
        let mut masked = self.mask(text).into_owned();
        let used = self.spellings.iter().filter(|(_, name)| written.contains(name.trim_end_matches('}')));
        for (value, name) in used {
            for quote in ['`', '"'] {
                let parts = text.split(quote).skip(1).step_by(2);
                for part in
                    parts.filter(|part| part.len() >= MIN_MASKED && value.contains(part) && !written.contains(part))
                {
                    masked = masked.replace(&format!("{quote}{part}{quote}"), &format!("a part of {name}"));
                }
            }
        }
        masked
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.spellings.values()).finish()
    }
}
