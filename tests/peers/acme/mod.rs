//! Automatic certificates with a real ACME authority, a real browser, and the users of a root master.

mod chromium;
mod clock;
mod faults;
mod gateway;
mod issuance;
mod pebble;
mod scale;
mod streams;
mod users;

const NAME: &str = "www.example.com";
/// The keys of a site with both listeners that Pebble validates on.
const BOTH_PORTS: &str = "listen = '$HTTP'\nlisten_tls = '$TLS'";

/// Returns a config with four workers and one site that gets certificates from Pebble. `hosts` is in TOML, `site` has
/// further keys of the site, and the caller may append keys of `[acme]`.
fn config(hosts: &str, site: &str) -> String {
    let tls = if site.contains("tls.") { "" } else { "tls = 'auto'" };
    format!(
        "[server]\nworkers = 4\nstate_dir = 'state'\n[log]\naccess = false
        [[site]]\nhosts = {hosts}\n{tls}\n{site}\n[[site.route]]\nrespond = 200
        [acme]\ndirectory = '$DIRECTORY'\nca = 'acme.crt'\n"
    )
}

fn simple() -> String {
    config(&format!("'{NAME}'"), BOTH_PORTS)
}
