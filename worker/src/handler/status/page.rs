//! The status page as one HTML document, with a Content-Security-Policy that lets it load nothing else.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipc::metrics::Histogram;

use crate::message::Field;

const STYLE: &str = include_str!("page.css");
/// The page shows its tables in the order in which these scripts add them.
const SCRIPT: &str = concat!(
    include_str!("script/format.js"),
    include_str!("script/rates.js"),
    include_str!("script/plots.js"),
    include_str!("script/tables.js"),
    include_str!("script/header.js"),
    include_str!("script/reload.js"),
    include_str!("script/traffic.js"),
    include_str!("script/streams.js"),
    include_str!("script/cache.js"),
    include_str!("script/certificates.js"),
    include_str!("script/errors.js"),
    include_str!("script/main.js"),
);

pub fn html() -> &'static str {
    static HTML: LazyLock<String> = LazyLock::new(|| {
        include_str!("page.html")
            .replace("$BOUNDS", &format!("{:?}", Histogram::BOUNDS_US))
            .replace("$STYLE", STYLE)
            .replace("$SCRIPT", SCRIPT)
    });
    &HTML
}

pub fn policy() -> Field<'static> {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes())));
        format!(
            "default-src 'none'; connect-src 'self'; img-src data:; style-src 'sha256-{style}'; \
             script-src 'sha256-{script}'"
        )
    });
    Field::new(b"Content-Security-Policy", POLICY.as_bytes())
}
