//! The metrics of the certificates.

use ipc::metrics::Totals;

use super::format::{Blocks, gauge, label};

pub fn certificates(totals: &Totals) -> Vec<Blocks<'_>> {
    if totals.certificates.is_empty() {
        return Vec::new();
    }
    let all = || {
        totals
            .certificates
            .iter()
            .map(|it| (format!("{},{}", label("name", &it.name), label("issuer", &it.issuer)), it))
    };
    vec![
        gauge("certificate_start_timestamp_seconds", "When a certificate became valid.", all(), |out, it| {
            it.not_before.into_iter().for_each(|time| out.put(time));
        }),
        gauge("certificate_expiry_timestamp_seconds", "When a certificate expires.", all(), |out, it| {
            it.not_after.into_iter().for_each(|time| out.put(time));
        }),
        gauge("certificate_renewal_timestamp_seconds", "When the next renewal or retry is due.", all(), |out, it| {
            it.renew_at.into_iter().for_each(|time| out.put(time));
        }),
        gauge("certificate_failures", "Attempts to renew that have failed in a row.", all(), |out, it| {
            out.put(it.failures);
        }),
        gauge("certificate_error_info", "Why the last attempt has failed.", all(), |out, it| {
            it.last_error.iter().for_each(|error| out.put_by("error", error, 1));
        }),
    ]
}
