//! The soak test's requests. A target encodes which bytes go each way, so the client and the app can each check what
//! they receive.

use std::sync::LazyLock;

use crate::{harness::noise, ledger};

/// The lengths of the files, which are also their names.
pub const FILES: [usize; 6] = [0, 1000, 9000, 40_000, 300_000, 1_500_000];
const OFFSETS: usize = 2 << 20;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(2 * OFFSETS));

pub fn content(offset: usize, length: usize) -> &'static [u8] {
    &NOISE[offset..offset + length]
}

/// The backend that answers a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Disk,
    H1App,
    H2App,
    HttpsApp,
    Php,
}

pub struct Transfer {
    pub target: String,
    pub origin: Origin,
    pub upload: &'static [u8],
    pub download: &'static [u8],
}

impl Transfer {
    pub fn random() -> Self {
        match fastrand::choice(["files", "files", "buffered", "streamed", "spooled", "h2", "https", "php"]).unwrap() {
            "files" => {
                let length = FILES[fastrand::usize(..FILES.len()).min(fastrand::usize(..FILES.len()))];
                let target = format!("/files/{length}");
                Self { target, origin: Origin::Disk, upload: b"", download: content(length, length) }
            }
            route => Self::through(route, if fastrand::bool() { random_length() } else { 0 }),
        }
    }

    pub fn through(route: &str, upload: usize) -> Self {
        Self::parse(&format!("/{route}/{}/{upload}/{}", fastrand::usize(..OFFSETS), random_length()))
    }

    pub fn parse(target: &str) -> Self {
        let numbers: Vec<usize> = target.split('/').skip(2).map(|number| number.parse().unwrap()).collect();
        let origin = match target.split('/').nth(1) {
            Some("h2") => Origin::H2App,
            Some("https") => Origin::HttpsApp,
            Some("php") => Origin::Php,
            _ => Origin::H1App,
        };
        let (upload, download) = (content(numbers[0] + 1, numbers[1]), content(numbers[0], numbers[2]));
        Self { target: target.to_owned(), origin, upload, download }
    }

    pub fn line(&self) -> String {
        format!("{} {}", if self.upload.is_empty() { "GET" } else { "POST" }, self.target)
    }
}

/// Returns a body length that is usually short, and now and then larger than every buffer.
pub fn random_length() -> usize {
    fastrand::usize(1..if fastrand::u8(..25) == 0 { 1 << 20 } else { 1 << fastrand::u8(4..17) })
}

/// Checks a body as it arrives, so that a truncated body is checked up to where it ends. Wrong bytes fail the test even
/// after a kill.
pub struct BodyCheck<'a> {
    target: &'a str,
    rest: &'a [u8],
}

impl<'a> BodyCheck<'a> {
    pub fn new(target: &'a str, expected: &'a [u8]) -> Self {
        Self { target, rest: expected }
    }

    pub fn piece(&mut self, piece: &[u8]) {
        match self.rest.strip_prefix(piece) {
            Some(rest) => self.rest = rest,
            None => ledger::record_error(format!("{}: wrong bytes, {} before the end", self.target, self.rest.len())),
        }
        ledger::count_checked(piece.len());
    }

    /// Checks that no bytes are missing, once the framing has marked the body as complete.
    pub fn end(self) {
        if !self.rest.is_empty() {
            ledger::record_error(format!("{}: passed for whole with {} bytes missing", self.target, self.rest.len()));
        }
    }
}
