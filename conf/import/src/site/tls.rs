//! A site's certificate, and what it asks of clients.

use super::Site;
use crate::{findings::Problem, nginx::Scope, table::Item, trace::Server};

/// Where certbot keeps its certificates.
const CERTBOT_DIR: &str = "/letsencrypt/live/";
const OFFER: &str = r#"With tls = "auto", Turnpike gets and renews the certificate in place of certbot."#;

/// Leaves the offer of automatic certificates above the first site that has it.
pub(super) fn offer_once(sites: &mut [Site]) {
    let offering =
        sites.iter_mut().map(|site| &mut site.own.comments).filter(|texts| texts.iter().any(|it| it == OFFER));
    offering.skip(1).for_each(|texts| texts.retain(|text| text != OFFER));
}

/// Sets `tls`. The certificate is that of `owner`, since a server without one uses its address's default server's.
pub(super) fn add(server: &Server, owner: &Scope, site: &mut Site) {
    let (scope, own) = (&server.scope, &mut site.own);
    let files = owner.all("ssl_certificate").first().zip(owner.all("ssl_certificate_key").first());
    let can_be_automatic = !site.hosts.is_empty() && site.hosts.iter().all(|host| !host.contains('*'));
    match files {
        Some((cert, key)) if !cert.arg(0).contains('$') && !key.arg(0).contains('$') => {
            own.keys.set_field("tls", "cert", server.config_path(cert.arg(0)));
            own.keys.set_field("tls", "key", server.config_path(key.arg(0)));
            if cert.arg(0).contains(CERTBOT_DIR) && can_be_automatic {
                own.comments.push(OFFER.into());
                server.notes.add(
                    "Certbot's certificates are kept, but its nginx plugin cannot renew them without nginx. With \
                     `tls = \"auto\"`, Turnpike gets and renews its own.",
                );
            }
            if let Some(second) = owner.all("ssl_certificate").get(1) {
                server.notes.add_at(second, "a site has one certificate, so this one is not used");
            }
        }
        _ => {
            let advice = "give the site's certificate in `tls`, or keep `auto` to have one issued";
            own.problems.push(Problem::new(files.map_or(scope.block(), |(cert, _)| cert), advice));
            if !can_be_automatic {
                own.keys.set_field("tls", "cert", "site.crt");
                own.keys.set_field("tls", "key", "site.key");
            }
        }
    }
    if scope.get("ssl_protocols").is_some_and(|line| line.args == ["TLSv1.3"]) {
        own.keys.set_field("tls", "min_version", "1.3");
    }
    match (
        scope.unless_off("ssl_verify_client"),
        scope.get("ssl_client_certificate").or(scope.get("ssl_trusted_certificate")),
    ) {
        (Some(verify), Some(ca)) if verify.arg(0) == "on" => {
            own.keys.set_field("tls", "client_ca", server.config_path(ca.arg(0)));
            scope.get("ssl_crl").inspect(|crl| own.keys.set_field("tls", "client_crl", server.config_path(crl.arg(0))));
        }
        (Some(verify), _) => {
            let advice = "`tls.client_ca` requires a certificate of every client; put the paths that need one on a site of their own";
            own.problems.push(Problem::guard(verify, advice));
            let sections = site.routes.iter_mut().chain(site.is_stream.then_some(&mut *own));
            sections.for_each(|section| section.keys.set("allow", Item::List(Vec::new())));
        }
        _ => {}
    }
    if !own.keys.has("tls") {
        own.keys.set("tls", "auto");
    }
}
