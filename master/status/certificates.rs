//! The table of certificates, for `turnpike certs` and `turnpike status`.

use ipc::{log::utc, metrics::CertificateStatus};

use super::format::{age, table};

/// Formats the table, or an empty string if there is no certificate. `now` is in seconds since 1970.
pub fn certificates(all: &[CertificateStatus], now: i64) -> String {
    let moment = |time: i64, when_past: &str| match u64::try_from(time.saturating_sub(now)) {
        Ok(left @ 1..) => format!("{} (in {})", utc(time), age(left)),
        _ => format!("{} ({when_past})", utc(time)),
    };
    let row = |status: &CertificateStatus| {
        [
            status.name.clone(),
            status.issuer.clone(),
            status.not_after.map_or("no certificate".into(), |time| moment(time, "expired")),
            status.renew_at.map_or("-".into(), |time| moment(time, "due")),
            status.last_error.as_ref().map_or("-".into(), |error| error.replace(ipc::log::is_unsafe, " ")),
        ]
    };
    let text = table(["CERTIFICATE", "ISSUER", "EXPIRES", "NEXT RENEWAL", "LAST ERROR"], 5, all.iter().map(row));
    text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
