//! The default of `health.host`. Many apps reject an unknown `Host`, so a health check sends its site's host name.

use crate::model::{HeaderMode, Placeholder, Route, Site, TemplatePart, Upstream};

/// Sets each missing `health.host` to the host of the first site that uses the upstream. If those sites have only
/// wildcard hosts, `www` replaces a leading `*`.
pub(super) fn fill_in(upstreams: &mut [Upstream], sites: &[Site]) {
    let exact = sites.iter().map(|site| (site, site.hosts.iter().find(|host| !host.contains('*')).cloned()));
    let wild = sites
        .iter()
        .map(|site| (site, site.hosts.iter().find_map(|host| Some(format!("www{}", host.strip_prefix('*')?)))));
    for (site, host) in exact.chain(wild) {
        for route in &site.routes {
            if let Some(health) = route.action.upstream().and_then(|index| upstreams[index].health.as_mut())
                && health.host.is_none()
            {
                health.host = host_sent(route, host.as_deref());
            }
        }
    }
}

/// Returns the `Host` that the upstream gets for a request to `site_host`, after the route's `request_headers`. Returns
/// `None` if that header depends on the individual request.
fn host_sent(route: &Route, site_host: Option<&str>) -> Option<String> {
    let Some(rule) = route
        .settings
        .request_headers
        .iter()
        .rfind(|rule| rule.name.eq_ignore_ascii_case("host") && rule.mode == HeaderMode::Set)
    else {
        return site_host.map(String::from);
    };
    let parts = rule.values.first()?.parts.iter().map(|part| match part {
        TemplatePart::Text(text) => Some(text.as_str()),
        TemplatePart::Request(Placeholder::Host) => site_host,
        _ => None,
    });
    parts.collect()
}
