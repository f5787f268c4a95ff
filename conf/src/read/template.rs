//! Parses templates: text with placeholders.
//!
//! Only a name in braces is a placeholder, so JSON needs no escapes. `{{name}}` is the literal text `{name}`.

use super::{Node, ValueError, is_token, syntax::encode_url};
use crate::{
    keys,
    model::{LogPlaceholder, Placeholder, Template, TemplatePart},
};

const REQUEST: [(&str, Placeholder); 14] = [
    ("scheme", Placeholder::Scheme),
    ("host", Placeholder::Host),
    ("method", Placeholder::Method),
    ("path", Placeholder::Path),
    ("query", Placeholder::Query),
    ("&query", Placeholder::AndQuery),
    ("uri", Placeholder::Uri),
    ("client_ip", Placeholder::ClientIp),
    ("client_port", Placeholder::ClientPort),
    ("unix_time", Placeholder::UnixTime),
    ("request_id", Placeholder::RequestId),
    ("trace_id", Placeholder::TraceId),
    ("client_subject", Placeholder::ClientSubject),
    ("user", Placeholder::User),
];

const OUTCOME: [(&str, LogPlaceholder); 11] = [
    ("cache", LogPlaceholder::Cache),
    ("time", LogPlaceholder::Time),
    ("status", LogPlaceholder::Status),
    ("bytes_sent", LogPlaceholder::BytesSent),
    ("bytes_received", LogPlaceholder::BytesReceived),
    ("duration", LogPlaceholder::Duration),
    ("protocol", LogPlaceholder::Protocol),
    ("site", LogPlaceholder::Site),
    ("upstream", LogPlaceholder::Upstream),
    ("upstream_status", LogPlaceholder::UpstreamStatus),
    ("upstream_duration", LogPlaceholder::UpstreamDuration),
];

/// What a template is used for, which decides how it is encoded and which placeholders it may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TemplateUse {
    /// A header value, a FastCGI variable, or the key of a hash or rate limit.
    Value,
    Url,
    Log,
}

impl Node<'_> {
    /// Reads a template that may refer to `groups` capture groups.
    pub fn template(self, usage: TemplateUse, groups: usize) -> Option<Template> {
        let text = self.line()?;
        if let Some((variable, placeholder)) = keys::nginx_variable(text, groups) {
            self.warn(format!("`{variable}` is plain text here"), format!("the placeholder is {placeholder}"));
        } else if let Some(name) = dollar_name(text).filter(|_| usage == TemplateUse::Log) {
            self.warn(format!("`${name}` is plain text here"), "placeholders stand in braces, and none has this name");
        }
        let mut parts = self.check(parse(text))?;
        for part in &mut parts {
            self.check(validate(part, usage, groups))?;
        }
        let mut before_query =
            parts.iter().take_while(|it| !matches!(it, TemplatePart::Text(text) if text.contains('?')));
        let and_query = TemplatePart::Request(Placeholder::AndQuery);
        if before_query.any(|part| *part == and_query) || usage != TemplateUse::Url && parts.contains(&and_query) {
            return self
                .reject("`{&query}` works only in the query of a URL", r#"write such as "/search?q={1}{&query}""#);
        }
        Some(Template { parts })
    }
}

impl Template {
    /// Returns the highest capture group that the template refers to, or zero.
    pub(crate) fn groups_needed(&self) -> usize {
        let group = |part: &TemplatePart| {
            if let TemplatePart::Request(Placeholder::Capture(group)) = part { *group } else { 0 }
        };
        self.parts.iter().map(group).max().unwrap_or(0)
    }
}

fn parse(mut rest: &str) -> Result<Vec<TemplatePart>, ValueError> {
    let (mut parts, mut text) = (Vec::new(), String::new());
    while let Some((before, after)) = rest.split_once('{') {
        text.push_str(before);
        let (name, tail) = split_name(after);
        rest = if let Some((name, tail)) = escaped(after) {
            text.extend(["{", name, "}"]);
            tail
        } else if let Some(tail) = tail.strip_prefix('}').filter(|_| !name.is_empty()) {
            parts.extend((!text.is_empty()).then(|| TemplatePart::Text(std::mem::take(&mut text))));
            parts.push(placeholder(name)?);
            tail
        } else if let Some(name) = malformed_name(after) {
            return Err(ValueError::new(format!("the placeholder `{name}` is malformed"), format!("write {{{name}}}")));
        } else {
            text.push('{');
            after
        };
    }
    text.push_str(rest);
    parts.extend((!text.is_empty()).then_some(TemplatePart::Text(text)));
    parts.shrink_to_fit();
    Ok(parts)
}

/// Returns the name of the first known placeholder in `text`.
pub(crate) fn first_placeholder(text: &str) -> Option<&str> {
    let mut names = text.split('{').skip(1).filter_map(|after| Some(after.split_once('}')?.0));
    names.find(|name| placeholder(name).is_ok())
}

/// Finds the first `$name` in `text`, which is probably meant as a variable.
fn dollar_name(text: &str) -> Option<&str> {
    let after = text.split('$').skip(1).find(|after| after.starts_with(|first: char| first.is_ascii_alphabetic()))?;
    after.split(|each: char| !each.is_ascii_alphanumeric() && each != '_').next()
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|each: char| !is_token(each.encode_utf8(&mut [0; 4]))).unwrap_or(text.len()))
}

/// Parses `{name}}` after an opening brace. Returns the name and the remaining text.
fn escaped(after: &str) -> Option<(&str, &str)> {
    let (name, tail) = split_name(after.strip_prefix('{')?);
    Some((name, tail.strip_prefix("}}")?)).filter(|_| !name.is_empty())
}

/// Finds a known placeholder that has spaces around it or no closing brace. A name before a colon is an object's key.
fn malformed_name(after: &str) -> Option<&str> {
    let (name, tail) = split_name(after.trim_start());
    (placeholder(name).is_ok() && !tail.trim_start().starts_with([':', '=', ','])).then_some(name)
}

fn placeholder(name: &str) -> Result<TemplatePart, ValueError> {
    let lower = name.to_ascii_lowercase();
    let field = |prefix: &str| lower.starts_with(prefix).then(|| &name[prefix.len()..]).filter(|rest| !rest.is_empty());
    if let Some((_, known)) = REQUEST.iter().find(|known| known.0 == lower) {
        Ok(TemplatePart::Request(known.clone()))
    } else if let Some((_, known)) = OUTCOME.iter().find(|known| known.0 == lower) {
        Ok(TemplatePart::Outcome(known.clone()))
    } else if let Some(header) = field("header.") {
        Ok(TemplatePart::Request(Placeholder::Header(header.into())))
    } else if let Some(header) = field("response.") {
        Ok(TemplatePart::Outcome(LogPlaceholder::ResponseHeader(header.into())))
    } else if let Some(cookie) = field("cookie.") {
        Ok(TemplatePart::Request(Placeholder::Cookie(cookie.into())))
    } else if let [digit @ b'1'..=b'9'] = name.as_bytes() {
        Ok(TemplatePart::Request(Placeholder::Capture((digit - b'0').into())))
    } else {
        let names = REQUEST.iter().map(|known| known.0).chain(OUTCOME.iter().map(|known| known.0));
        let hint = keys::nginx_variable(&format!("${lower}"), 0)
            .map(|(_, ours)| format!("did you mean `{ours}`?"))
            .or_else(|| keys::did_you_mean(&lower, names.chain(["header.NAME", "cookie.NAME", "response.NAME"])))
            .unwrap_or_else(|| format!("for the text itself, write {{{{{name}}}}}"));
        Err(ValueError::new(format!("unknown placeholder `{{{name}}}`"), hint))
    }
}

fn validate(part: &mut TemplatePart, usage: TemplateUse, groups: usize) -> Result<(), ValueError> {
    match part {
        TemplatePart::Text(text) if usage == TemplateUse::Url => *text = encode_url(text)?,
        TemplatePart::Outcome(outcome) if usage != TemplateUse::Log => {
            let name = OUTCOME.iter().find(|known| known.1 == *outcome).map_or("response.NAME", |known| known.0);
            return Err(ValueError::new(format!("`{{{name}}}` works only in `log.format` and `log_format`"), ""));
        }
        TemplatePart::Request(Placeholder::Capture(group)) if *group > groups => {
            let hint = "groups are the parts in parentheses of each `regex` of the same route";
            return Err(ValueError::new(format!("there is no group for `{{{group}}}`"), hint));
        }
        _ => {}
    }
    Ok(())
}
