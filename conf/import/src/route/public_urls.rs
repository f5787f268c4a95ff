//! `proxy_redirect` and the `proxy_cookie_…` directives, which change the URLs and cookies in an app's responses.

use super::proxy::Target;
use crate::{
    findings::Problem,
    nginx::is_host_name,
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
    value::{Part, Value},
};

const ATTRIBUTES: [&str; 6] = ["Secure", "HttpOnly", "Partitioned", "SameSite=Strict", "SameSite=Lax", "SameSite=None"];
const NOT_PLAIN: &str = "`rewrite_location` and `rewrite_cookie` replace plain text";

pub(super) fn add(trace: &mut Trace, keys: &mut Table, target: &Target) {
    let scope = trace.request.scope.clone();
    if scope.flag("proxy_redirect") != Some(false) {
        trace.server.notes.add("An app's redirect to its own address always gets the public address.");
    }
    match rules(trace, "proxy_redirect", |trace, line| redirect(trace, line, target)) {
        Some(rules) => keys.set("rewrite_location", rules),
        None if scope.flag("proxy_redirect") == Some(false) => keys.set("rewrite_location", false),
        None => {}
    }
    let mut attributes = Vec::new();
    let domain = rules(trace, "proxy_cookie_domain", |trace, line| {
        let is_domain = |rule: &(String, Value)| !rule.1.is_empty() && !rule.1.parts().iter().any(has_port_or_path);
        plain(trace, line.arg(0), line.arg(1)).filter(|rules| rules.iter().all(is_domain))
    });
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
        if is_idle {
            Some(Vec::new())
        } else {
            by_start(trace, line.arg(0), to).filter(|rules| rules.iter().all(is_path))
        }
    });
    for line in scope.all("proxy_cookie_flags").iter().filter(|line| line.arg(0) != "off") {
        let is_for_all = matches!(line.arg(0), "~" | "~." | "~.*" | "~.+" | "~^.*$");
        // Any other attribute would hide the rest of the app's cookies from its scripts, or from links to it.
        let is_mild = |name: &&str| *name == "SameSite=Lax" || *name == "Secure" && trace.server.is_tls_only();
        match known_attributes(line.args[1..].iter().map(String::as_str)) {
            Some(added) if is_for_all => attributes.extend(added),
            Some(added) if added.iter().all(is_mild) => {
                trace.server.notes.add_at(line, "all of the app's cookies get these attributes, whatever their name");
                attributes.extend(added);
            }
            _ => trace.report(Problem::new(line, "`rewrite_cookie.attributes` only adds, and holds for all cookies")),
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

fn has_port_or_path(part: &Part) -> bool {
    matches!(part, Part::Text(text) if text.contains([':', '/', ';', ' ']))
}

fn redirect(trace: &mut Trace, line: &Directive, target: &Target) -> Option<Vec<(String, Value)>> {
    let [from, to] = [0, 1].map(|index| line.arg(index).replace("$proxy_host", &target.authority));
    let is_url = |text: &str| text.starts_with('/') || text.contains("://");
    let is_valid = |(from, to): &(String, Value)| {
        let is_clear = is_url(to.leading_text()) || to.leading_text().is_empty() && !to.is_empty();
        is_url(from) && is_clear && from.ends_with("://") == to.ends_with("://")
    };
    let exact = by_start(trace, &from, &to).filter(|rules| rules.iter().all(is_valid));
    exact.or_else(|| by_trial(trace, line, target).filter(|rules| rules.iter().all(is_valid)))
}

/// Translates a plain text, or a regex that replaces a plain start, as `~^http://(.+)$` does with `https://$1`.
fn by_start(trace: &mut Trace, from: &str, to: &str) -> Option<Vec<(String, Value)>> {
    let Some(source) = from.strip_prefix('~') else { return plain(trace, from, to) };
    let source = source.trim_start_matches('*');
    let regex = trace.server.regex(source, false);
    let takes_rest =
        source.starts_with('^') && ["(.*)", "(.+)"].iter().any(|any| source.trim_end_matches('$').ends_with(any));
    let (start, _) = regex.pattern.frame().filter(|_| takes_rest && regex.is_exact && regex.look_ahead.is_none())?;
    plain(trace, &start, to.strip_suffix("$1").filter(|to| !to.contains("$1"))?)
}

/// Translates any other regex by what it makes of the URLs of the app and of the site, if it keeps their paths.
fn by_trial(trace: &mut Trace, line: &Directive, target: &Target) -> Option<Vec<(String, Value)>> {
    let source = line.arg(0).strip_prefix('~')?;
    let regex =
        Some(trace.server.regex(source.trim_start_matches('*'), source.starts_with('*'))).filter(|it| it.is_exact)?;
    let port = target.authority.rsplit_once(':').map(|split| split.1).filter(|port| port.parse::<u16>().is_ok());
    let names = trace.server.names().filter(|name| is_host_name(name) && name.contains('.')).take(8);
    let hosts = names.flat_map(|name| [Some(name.to_owned()), port.map(|port| format!("{name}:{port}"))]).flatten();
    let hosts = hosts.chain(Some(target.authority.clone()).filter(|own| !own.starts_with("unix:")));
    let starts = hosts.flat_map(|host| ["http", "https"].map(|scheme| format!("{scheme}://{host}/")));
    let (request, mut rules) = (trace.request.clone(), Vec::new());
    for start in starts.chain(["/".into()]).collect::<Vec<_>>() {
        let [first, second] = ["a", "b/c.html?d=e"].map(|rest| {
            let is_found = trace.matches(&Value::from(&*start).join(rest), &regex, true) == Some(true);
            is_found.then(|| trace.expand(line.arg(1)).strip_suffix(rest).filter(|to| to.unknown().is_none()))
        });
        trace.request = request.clone();
        if let Some(to) = (first == second).then_some(first)? {
            rules.push((start, to?));
        }
    }
    (!rules.is_empty()).then(|| {
        trace.server.notes.add_at(line, "this applies only to the URLs of the app and of the site");
        rules
    })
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
