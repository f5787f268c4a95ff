//! The default of `health.host`. Many apps refuse a `Host` that is not their site's, so a check sends what a request
//! to that site would.

use crate::model::{Action, Otherwise, Part, Placeholder, Route, Site, Upstream};

/// Gives each health check with no `host` that of the first site whose routes use its upstream. A site with only
/// wildcards stands in, as `www`, where no other has a host.
pub(super) fn fill_in(upstreams: &mut [Upstream], sites: &[Site]) {
    let exact = sites.iter().map(|site| (site, site.hosts.iter().find(|host| !host.contains('*')).cloned()));
    let wild = sites.iter().map(|site| (site, site.hosts.first().map(|host| host.replace('*', "www"))));
    for (site, host) in exact.chain(wild) {
        for route in &site.routes {
            if let Some(health) = upstream_of(route).and_then(|index| upstreams[index].health.as_mut())
                && health.host.is_none()
            {
                health.host = host_sent(route, host.as_deref());
            }
        }
    }
}

fn upstream_of(route: &Route) -> Option<usize> {
    match &route.action {
        Action::Proxy(index) | Action::Files { otherwise: Otherwise::Proxy(index), .. } => Some(*index),
        Action::Php(php) => Some(php.upstream),
        _ => None,
    }
}

/// The `Host` that the upstream gets for a request to `site_host`, after the route's `request_headers`. `None` where
/// those make it from something that only a request has.
fn host_sent(route: &Route, site_host: Option<&str>) -> Option<String> {
    let Some(rule) = route.settings.request_headers.iter().rfind(|rule| rule.name.eq_ignore_ascii_case("host")) else {
        return site_host.map(String::from);
    };
    let parts = rule.values.first()?.parts.iter().map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        Part::Request(Placeholder::Host) => site_host,
        _ => None,
    });
    parts.collect()
}
