//! Joins sites that differ only in their listeners, and folds the redirect to HTTPS into the site that it leads to.

use super::Site;
use crate::{findings::Notes, table::Item};

/// Joins the sites that serve the same hosts with the same routes.
pub(super) fn listeners(sites: &mut Vec<Site>) {
    let mut index = 0;
    while index < sites.len() {
        let site = &sites[index];
        let is_same = |other: &Site| {
            let has_tls = |site: &Site| site.own.keys.has("tls");
            other.hosts == site.hosts
                && other.routes == site.routes
                && (!has_tls(site) || !has_tls(other) || other.own.keys == site.own.keys)
        };
        let partner = (0..index).find(|&earlier| is_same(&sites[earlier]) && keeps_defaults(sites, earlier, index));
        let Some(partner) = partner else {
            index += 1;
            continue;
        };
        let site = sites.remove(index);
        let partner = &mut sites[partner];
        if site.own.keys.has("tls") {
            partner.own.keys.0.extend(site.own.keys.0);
        }
        let added: Vec<_> = site.own.comments.into_iter().filter(|text| !partner.own.comments.contains(text)).collect();
        partner.own.comments.extend(added);
        partner.own.problems.extend(site.own.problems);
        partner.is_default |= site.is_default;
        partner.listeners.extend(site.listeners);
    }
    for site in sites.iter_mut().filter(|site| has_listener(site, false) && has_listener(site, true)) {
        site.own.keys.set("https_redirect", false);
    }
}

/// Whether a site at position `to`, with the listeners of `from` added, would be the default on just the same ones.
fn keeps_defaults(sites: &[Site], to: usize, from: usize) -> bool {
    // `default` yields to a site without hosts, and to an earlier site with `default`.
    let outranks = |(index, other): &(usize, &Site)| other.is_default && (other.hosts.is_empty() || *index < to);
    let yields = |site: &Site| {
        let others = || sites.iter().enumerate().filter(outranks);
        site.listeners.iter().all(|listener| others().any(|(_, other)| other.listeners.contains(listener)))
    };
    match (sites[to].is_default, sites[from].is_default) {
        (true, false) => yields(&sites[from]),
        (false, true) => yields(&sites[to]),
        _ => true,
    }
}

fn has_listener(site: &Site, is_tls: bool) -> bool {
    site.listeners.iter().any(|listener| listener.is_tls == is_tls)
}

/// Removes the hosts from plain sites that only redirect to HTTPS, which a site with TLS does by default.
pub(super) fn https_redirects(sites: &mut Vec<Site>, notes: &Notes) {
    for plain in (0..sites.len()).rev() {
        let Some(target) = redirect_target(&sites[plain]) else { continue };
        for secure in 0..sites.len() {
            if !can_fold(sites, plain, secure, &target) {
                continue;
            }
            let (from, to) = (&sites[plain], &sites[secure]);
            let takes_all = has_same_requests(from, to);
            let (listeners, hosts) = (from.listeners.clone(), to.hosts.clone());
            sites[secure].listeners.extend(listeners);
            let comments = sites[plain].own.comments.iter().chain(&sites[plain].routes[0].comments);
            let added: Vec<_> = comments.filter(|text| !sites[secure].own.comments.contains(text)).cloned().collect();
            sites[secure].own.comments.splice(..0, added);
            sites[plain].hosts.retain(|host| !hosts.contains(host));
            sites[plain].is_default &= !takes_all;
            if takes_all && target != "{host}" {
                notes.add("In the redirect to HTTPS, an unknown host keeps its own name.");
            }
            notes.add("Plain HTTP is redirected to HTTPS with 308, which keeps the method. ACME challenges are not redirected.");
        }
        if sites[plain].hosts.is_empty() && !sites[plain].is_default {
            sites.remove(plain);
        }
    }
}

/// Whether the site at `secure` would, with the listeners of the one at `plain`, redirect its hosts as that one does.
fn can_fold(sites: &[Site], plain: usize, secure: usize, target: &str) -> bool {
    let (from, to) = (&sites[plain], &sites[secure]);
    let is_only_pair = from.hosts.is_empty() && to.is_default && sites.len() == 2;
    let is_covered = !to.hosts.is_empty() && to.hosts.iter().all(|host| from.hosts.contains(host));
    let leads_there = target == "{host}" || to.hosts == [target] && !is_only_pair;
    let is_on_443 = !has_listener(to, false) && to.listeners.first().is_some_and(|it| it.has_port("443"));
    // `default` holds on all of a site's listeners, so it must not take the unknown hosts from another plain site.
    let is_outranked = match from.is_default {
        true => plain < secure || from.hosts == to.hosts,
        false => keeps_defaults(sites, secure, plain),
    };
    let keeps_unknown_hosts = !to.is_default || has_same_requests(from, to) || is_outranked;
    is_on_443 && (is_covered || is_only_pair) && leads_there && keeps_unknown_hosts
}

/// Whether the secure site takes all hosts of the plain one, the unknown ones included.
fn has_same_requests(plain: &Site, secure: &Site) -> bool {
    plain.is_default && secure.is_default && plain.hosts.iter().all(|host| secure.hosts.contains(host))
}

/// Returns the host to which a plain site redirects every request for good, with its path and query.
fn redirect_target(site: &Site) -> Option<String> {
    let [route] = &site.routes[..] else { return None };
    let redirect = route.keys.get("redirect").filter(|_| !has_listener(site, true) && site.own.problems.is_empty())?;
    let is_plain = route
        .keys
        .0
        .keys()
        .all(|key| ["redirect", "access_log", "error_log", "log_format", "response_headers"].contains(&key.0));
    let is_permanent = redirect.field("status").is_none_or(|status| *status == 301.into());
    let Item::Text(url) = redirect.field("to").unwrap_or(redirect) else { return None };
    let host = url
        .strip_prefix("https://")?
        .strip_suffix("{uri}")
        .filter(|_| is_plain && is_permanent && route.problems.is_empty())?;
    Some(host.replace("{header.Host}", "{host}"))
}
