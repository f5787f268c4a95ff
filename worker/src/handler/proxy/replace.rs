//! Applies the operator's own replacements: the table of `rewrite_location`, and `rewrite_cookie`.

use conf::{Replacement, split_authority, split_scheme};

use super::{mount::strip_segments, urls::names_host};
use crate::message::{Request, template};

/// Rewrites a URL or path by the first replacement that matches its start.
pub fn url(replacements: &[Replacement], request: &Request, url: &str) -> Option<String> {
    let (rule, rest) = replacements.iter().find_map(|rule| Some((rule, strip_start(url, &rule.from)?)))?;
    let to = template::url(&rule.to, request, &request.uri).ok()?;
    let new = match rest {
        _ if rule.from.ends_with("://") => format!("{to}{rest}"),
        "" | "/" if rest.is_empty() != rule.from.ends_with('/') => to.clone(),
        _ if rest.starts_with('/') => format!("{}{rest}", to.trim_end_matches('/')),
        _ => format!("{to}{rest}"),
    };
    // Only the operator's text may name a host.
    (!new.starts_with('/') || names_host(&new) == names_host(&to)).then_some(new)
}

/// Returns what follows `from` in `url`. Only a whole host and whole segments match, so the rest is empty or starts with
/// a delimiter. The scheme and host match in any letter case.
fn strip_start<'a>(url: &'a str, from: &str) -> Option<&'a str> {
    let Some((scheme, from)) = split_scheme(from).filter(|_| !from.starts_with('/')) else {
        let is_alike = url.starts_with('/') && names_host(url) == names_host(from);
        return strip_segments(url, from.trim_end_matches('/')).filter(|_| is_alike);
    };
    let (_, rest) = split_scheme(url).filter(|(own, _)| own.eq_ignore_ascii_case(scheme))?;
    if from.is_empty() {
        return Some(rest);
    }
    let ((own, path), (authority, from)) = (split_authority(rest), split_authority(from));
    strip_segments(path, from.trim_end_matches('/')).filter(|_| own.eq_ignore_ascii_case(authority))
}

/// Rewrites a cookie's `Path`. A path that already has the public prefix stays as it is.
pub fn cookie_path(replacements: &[Replacement], request: &Request, path: &str) -> Option<String> {
    let stem = |path| str::trim_end_matches(path, '/');
    let (rule, rest) = replacements.iter().find_map(|rule| Some((rule, strip_segments(path, stem(&rule.from))?)))?;
    let to = template::url(&rule.to, request, &request.uri).ok()?.replace(';', "%3B");
    let prefix = to.trim_end_matches('/');
    Some(match rest {
        _ if prefix.len() > stem(&rule.from).len() && strip_segments(path, prefix).is_some() => path.into(),
        "" | "/" => to,
        _ => format!("{prefix}{rest}"),
    })
}

/// Rewrites a cookie's `Domain`. An empty result means that the attribute is to be removed.
pub fn cookie_domain(replacements: &[Replacement], request: &Request, domain: &str) -> Option<String> {
    let rule = replacements.iter().find(|rule| rule.from.is_empty() || rule.from.eq_ignore_ascii_case(domain))?;
    let is_domain = |text: &String| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    Some(String::from_utf8(template::text(&rule.to, request)).ok().filter(is_domain).unwrap_or_default())
}

/// Sets attributes of a cookie, in place of its own with the same names. Returns `None` if there are none to set.
pub fn cookie_attributes(attributes: &[&str], cookie: &str) -> Option<String> {
    fn name(attribute: &str) -> &str {
        attribute.split('=').next().unwrap_or_default().trim()
    }
    attributes.first()?;
    let is_kept =
        |own: &&str| !own.is_empty() && attributes.iter().all(|new| !name(new).eq_ignore_ascii_case(name(own)));
    let mut parts = cookie.split(';').map(str::trim);
    let kept = parts.next().into_iter().chain(parts.filter(is_kept));
    Some(kept.chain(attributes.iter().copied()).collect::<Vec<_>>().join("; "))
}
