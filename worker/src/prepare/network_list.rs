//! Parses the file of an `allow` or `deny` entry: one network a line, with comments after `#` or `;`.

use std::path::Path;

use conf::{NetworkSet, parse_network};

use super::Findings;

/// The size limit of a file, which is room for about a million IPv4 addresses.
pub const MAX_MEBIBYTES: u64 = 16;
/// The most bad lines that are reported one by one.
const MAX_REPORTED: usize = 10;

/// Skips and reports the bad lines. No message quotes a line, since the master may read what the log's readers may not.
pub fn parse(path: &Path, text: &[u8]) -> (NetworkSet, Findings) {
    let (mut findings, mut bad_lines, path) = (Findings::default(), 0, path.display());
    let text = String::from_utf8_lossy(text);
    let line_end = if text.contains('\n') { '\n' } else { '\r' };
    let networks = (1_usize..).zip(text.split(line_end)).filter_map(|(number, line)| {
        // `cat` leaves the byte order mark of each file that it joins.
        let entry = line.split_once(['#', ';']).map_or(line, |(entry, _)| entry).trim_start_matches('\u{feff}').trim();
        let network = parse_network(entry);
        if network.is_none() && !entry.is_empty() {
            bad_lines += 1;
            if bad_lines <= MAX_REPORTED {
                findings
                    .warnings
                    .push(format!("{path}:{number}: this line is not an IP address or network, so it is skipped"));
            }
        }
        network
    });
    let networks = networks.collect();
    if bad_lines > MAX_REPORTED {
        findings.warnings.push(format!("{path}: {} more bad lines are skipped", bad_lines - MAX_REPORTED));
    }
    (networks, findings)
}
