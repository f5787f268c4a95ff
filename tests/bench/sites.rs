//! The config of `many-sites`: [`SITES`] sites of 20 routes.

use std::fmt::Write;

use crate::workload::SITES;

/// Builds the config. No two sites share a matcher, and the file comes from the last route, under the one root that all
/// share. No site is a default, so a request for any other host fails.
pub fn config() -> String {
    let mut text = String::new();
    for site in 0..SITES {
        let alias = if site == 0 { "'localhost'" } else { "" };
        let _ = writeln!(text, "[[site]]\nlisten = '127.0.0.1:$LISTEN'\nhosts = ['site{site}.test', {alias}]");
        for route in 0..19 {
            // A matcher with a short name cannot be ruled out by its length alone.
            let name = format!("{site:x}{}", char::from(b'g' + route));
            let matcher = match route {
                0..4 => format!("path = '/{name}'"),
                4..14 => format!("prefix = '/{name}'"),
                14..17 => format!("ext = ['a{name}', 'b{name}']"),
                _ => format!(r"regex = '^/{name}/(\d+)$'"),
            };
            let _ = writeln!(text, "[[site.route]]\n{matcher}\nrespond = 403");
        }
        text += "[[site.route]]\nroot = 'www'\n";
    }
    text
}
