//! `server_name`.

use std::net::IpAddr;

use crate::{
    findings::Problem,
    nginx::Scope,
    pattern::{self, Pattern, Pcre, Term, Witness, witness},
};

/// The most hosts that are listed for one regex.
const MAX_LISTED: usize = 32;

/// Returns the entries of `hosts` for a server.
pub(super) fn of(server: &Scope, problems: &mut Vec<Problem>) -> Vec<String> {
    let mut hosts = Vec::new();
    for (line, name) in server.own("server_name").iter().flat_map(|line| line.args.iter().map(move |name| (line, name)))
    {
        match of_name(name) {
            Some(entries) => hosts.extend(entries),
            None => {
                problems.push(Problem::new(line, format!("`hosts` takes names and wildcards; list those for {name}")))
            }
        }
    }
    let mut seen = foldhash::HashSet::default();
    hosts.retain(|host| seen.insert(host.clone()));
    hosts
}

/// Returns the entries for one name. A name that is no host, such as `_`, matches no request and has none.
pub(super) fn of_name(name: &str) -> Option<Vec<String>> {
    let names = match (name.strip_prefix('~'), name.strip_prefix('.')) {
        (Some(regex), _) => of_regex(regex)?,
        _ if name == "$hostname" => return None,
        (_, Some(domain)) => vec![domain.into(), format!("*.{domain}")],
        _ => vec![name.into()],
    };
    Some(
        names.iter().map(|name| name.trim_end_matches('.').to_ascii_lowercase()).filter(|name| is_host(name)).collect(),
    )
}

fn is_host(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..64).contains(&label.len()) && label.chars().all(|each| each.is_ascii_alphanumeric() || "-_".contains(each))
    };
    let bare = name.strip_prefix("*.").or(name.strip_suffix(".*")).unwrap_or(name);
    let is_numeric = bare.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    name != "_" && !is_numeric && bare.split('.').all(is_label)
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// Returns the names and wildcards that match just what a regex does.
fn of_regex(source: &str) -> Option<Vec<String>> {
    let regex = Some(Pcre::new(source, false)).filter(|regex| regex.is_exact && regex.look_ahead.is_none())?;
    if let Some(hosts) = regex.pattern.texts(MAX_LISTED) {
        return Some(hosts);
    }
    let is_host = Pattern::builtin(r"^[a-z0-9-]+(\.[a-z0-9-]+)*$");
    let Witness::Found(shortest) = find_host(&is_host, &[Term::new(&regex.pattern, true)]) else { return None };
    let shortest = String::from_utf8(shortest).ok()?;
    let (first, rest) = shortest.split_once('.')?;
    let candidates =
        [vec![format!("*.{rest}")], vec![shortest.clone(), format!("*.{shortest}")], vec![format!("{first}.*")]];
    candidates.into_iter().find(|hosts| {
        let regexes: Vec<_> = hosts.iter().map(|host| pattern::escape(host).replace(r"\*", ".+")).collect();
        Pattern::regex(&format!("^({})$", regexes.join("|"))).is_some_and(|own| {
            let differ = |holds: bool| [Term::new(&own, holds), Term::new(&regex.pattern, !holds)];
            [true, false].iter().all(|&holds| find_host(&is_host, &differ(holds)) == Witness::None)
        })
    })
}

fn find_host(is_host: &Pattern, terms: &[Term]) -> Witness {
    witness(&[&[Term::new(is_host, true)], terms].concat().into_iter().map(|term| vec![term]).collect::<Vec<_>>())
}
