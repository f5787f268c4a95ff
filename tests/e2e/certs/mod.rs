//! Automatic certificates, as far as they need no real ACME authority, and watched certificate files.

mod files;
mod local;
mod outages;
mod store;

/// Returns a config with one site on `$ADDR` that has automatic certificates for `hosts`, which is in TOML.
fn auto_site(hosts: &str) -> String {
    format!(
        "[server]\nstate_dir = 'state'\nworkers = 2
        [[site]]\nhosts = {hosts}\nlisten_tls = '$ADDR'\ntls = 'auto'\n[[site.route]]\nroot = '.'\n"
    )
}
