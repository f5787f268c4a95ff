//! `proxy_redirect` and the `proxy_cookie_…` directives, which change the URLs and cookies in an app's responses.

use crate::{
    findings::Problem,
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
    value::{Part, Value},
};

const ATTRIBUTES: [&str; 6] = ["Secure", "HttpOnly", "Partitioned", "SameSite=Strict", "SameSite=Lax", "SameSite=None"];
const NOT_PLAIN: &str = "`rewrite_location` and `rewrite_cookie` replace plain text";

pub(super) fn add(trace: &mut Trace, keys: &mut Table) {
    let scope = trace.request.scope.clone();
    match rules(trace, "proxy_redirect", redirect) {
        Some(rules) => keys.set("rewrite_location", rules),
        None if scope.flag("proxy_redirect") == Some(false) => keys.set("rewrite_location", false),
        None => {}
    }
    let mut attributes = Vec::new();
    let domain = rules(trace, "proxy_cookie_domain", |trace, line| plain(trace, line.arg(0), line.arg(1)));
    // Before `proxy_cookie_flags`, configs gave cookies their attributes by `proxy_cookie_path / "/; Secure"`.
    let path = rules(trace, "proxy_cookie_path", |trace, line| {
        let mut parts = line.arg(1).split(';');
        let (to, added) = (parts.next()?.trim(), known_attributes(parts)?);
        if !added.is_empty() {
            trace.server.notes.add_at(line, "all of the app's cookies get these attributes, whatever their path");
        }
        let is_idle = line.arg(0) == to && !added.is_empty();
        attributes.extend(added);
        let is_path =
            |rule: &(String, Value)| rule.0.starts_with('/') && rule.1.constant().is_some_and(|to| to.starts_with('/'));
        if is_idle { Some(Vec::new()) } else { plain(trace, line.arg(0), to).filter(|rules| rules.iter().all(is_path)) }
    });
    for line in scope.all("proxy_cookie_flags").iter().filter(|line| line.arg(0) != "off") {
        let is_for_all = matches!(line.arg(0), "~" | "~." | "~.*" | "~.+" | "~^.*$");
        match known_attributes(line.args[1..].iter().map(String::as_str)).filter(|_| is_for_all) {
            Some(added) => attributes.extend(added),
            None => {
                trace.report(Problem::new(line, "`rewrite_cookie.attributes` only adds, and holds for all cookies"))
            }
        }
    }
    attributes.sort_by_key(|own| ATTRIBUTES.iter().position(|known| known == own));
    attributes.dedup();
    let attributes = (!attributes.is_empty()).then(|| Item::list(attributes));
    if domain.is_some() || path.is_some() || attributes.is_some() {
        keys.set("rewrite_cookie", Item::inline([("domain", domain), ("path", path), ("attributes", attributes)]));
    }
}

fn known_attributes<'t>(names: impl Iterator<Item = &'t str>) -> Option<Vec<&'static str>> {
    let names = names.map(str::trim).filter(|name| !name.is_empty());
    names.map(|name| ATTRIBUTES.into_iter().find(|known| known.eq_ignore_ascii_case(name))).collect()
}

/// Returns the table for all lines of a directive. `translate` gives each line's old texts with their new ones.
fn rules(
    trace: &mut Trace,
    name: &str,
    mut translate: impl FnMut(&mut Trace, &Directive) -> Option<Vec<(String, Value)>>,
) -> Option<Item> {
    let (scope, mut rules) = (trace.request.scope.clone(), Vec::<(String, Item)>::new());
    for line in scope.all(name).iter().filter(|line| line.args.len() == 2) {
        let Some(own) = translate(trace, line) else {
            trace.report(Problem::new(line, NOT_PLAIN));
            continue;
        };
        for (from, to) in own {
            if rules.iter().all(|(known, _)| *known != from) {
                rules.push((from, to.into()));
            }
        }
    }
    (!rules.is_empty()).then_some(Item::Inline(rules))
}

/// A regex such as `~^http://(.+)$` with `https://$1` replaces a plain start too.
fn redirect(trace: &mut Trace, line: &Directive) -> Option<Vec<(String, Value)>> {
    let Some(source) = line.arg(0).strip_prefix('~') else { return plain(trace, line.arg(0), line.arg(1)) };
    let source = source.trim_start_matches('*');
    let regex = trace.server.regex(source, false);
    let takes_rest =
        source.starts_with('^') && ["(.*)", "(.+)"].iter().any(|any| source.trim_end_matches('$').ends_with(any));
    let (start, _) = regex.pattern.frame().filter(|_| takes_rest && regex.is_exact && regex.look_ahead.is_none())?;
    let to = line.arg(1).strip_suffix("$1").filter(|to| !to.contains("$1"))?;
    let is_alike = start.ends_with("://") == to.ends_with("://") && (start.starts_with('/') || start.contains("://"));
    plain(trace, &start, to).filter(|_| is_alike)
}

/// An old text with the request's scheme or host stands for one text for each scheme and name of the server.
fn plain(trace: &mut Trace, from: &str, to: &str) -> Option<Vec<(String, Value)>> {
    let to = Some(trace.expand(to)).filter(|to| to.unknown().is_none() && !from.starts_with('~'))?;
    let names: Vec<_> = trace.server.names().filter(|name| name.contains('.')).collect();
    let has_exact_names =
        !names.is_empty() && names.iter().all(|name| !name.contains(['*', '~']) && !name.starts_with('.'));
    let mut texts = vec![String::new()];
    for part in trace.expand(from).parts() {
        let choices = match part {
            Part::Text(text) => vec![&**text],
            Part::Placeholder("scheme") => vec!["http", "https"],
            Part::Placeholder("host") if has_exact_names => names.clone(),
            Part::Header(name) if name == "Host" && has_exact_names && trace.server.has_usual_ports() => names.clone(),
            _ => return None,
        };
        texts = texts.iter().flat_map(|start| choices.iter().map(move |end| format!("{start}{end}"))).collect();
        (texts.len() <= 32).then_some(())?;
    }
    Some(texts.into_iter().map(|from| (from, to.clone())).collect())
}
