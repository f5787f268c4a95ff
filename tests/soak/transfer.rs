//! The soak test's requests. A target encodes which bytes go each way, so the client and the app can each check what
//! they receive. Each request comes from a random user, whom the response must name.

use std::sync::LazyLock;

use crate::{
    harness::{Message, noise},
    ledger,
    pages::Page,
};

/// The lengths of the files, which are also their names.
pub const FILES: [usize; 6] = [0, 1000, 9000, 40_000, 300_000, 1_500_000];
pub const OFFSETS: usize = 2 << 20;
const USERS: usize = 6;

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
    /// The app behind the response cache.
    PageApp,
}

impl Origin {
    pub const APPS: [Self; 5] = [Self::H1App, Self::H2App, Self::HttpsApp, Self::Php, Self::PageApp];

    /// Spells an app's address as the config does.
    pub fn url(self, address: &str) -> String {
        match self {
            Self::H2App => format!("h2c://{address}"),
            Self::HttpsApp => format!("https://{address}"),
            _ => address.into(),
        }
    }
}

/// A request, and the response that it must get.
pub struct Transfer {
    pub target: String,
    pub origin: Origin,
    pub upload: &'static [u8],
    /// Empty for a page, whose bytes depend on the version that the response has.
    pub download: &'static [u8],
    user: usize,
    page: Option<Page>,
}

impl Transfer {
    pub fn random() -> Self {
        let routes =
            ["files", "files", "pages", "pages", "pages", "buffered", "streamed", "spooled", "h2", "https", "php"];
        match fastrand::choice(routes).unwrap() {
            "files" => {
                let length = FILES[fastrand::usize(..FILES.len()).min(fastrand::usize(..FILES.len()))];
                Self { download: content(length, length), ..Self::get(format!("/files/{length}"), Origin::Disk) }
            }
            "pages" => {
                let page = Page::random();
                Self { page: Some(page), ..Self::get(page.path(), Origin::PageApp) }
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
        Self { upload, download, ..Self::get(target.into(), origin) }
    }

    fn get(target: String, origin: Origin) -> Self {
        Self { target, origin, upload: b"", download: b"", user: fastrand::usize(1..=USERS), page: None }
    }

    pub fn line(&self) -> String {
        format!("{} {}", if self.upload.is_empty() { "GET" } else { "POST" }, self.target)
    }

    /// The request's field that says who the user is.
    pub fn credential(&self) -> String {
        match self.page {
            Some(page) if page.needs_authorization() => format!("authorization: Bearer user={}", self.user),
            _ => format!("cookie: user={}", self.user),
        }
    }

    /// Checks a response's head, and returns the check for its body. No kill excuses a response for another user.
    pub fn check_head(&self, response: &Message) -> BodyCheck<'_> {
        assert!(response.status == 200, "{}{}", ledger::BAD_STATUS, response.status);
        let is_personal = self.page.map_or(self.origin != Origin::Disk, Page::is_personal);
        let user = is_personal.then_some(self.user);
        if response.header("x-user") != user.map(|user| user.to_string()).as_deref() {
            ledger::record_error(&format!("{}: user {} has got the response {response:?}", self.target, self.user));
        }
        BodyCheck::new(&self.target, self.page.map_or(self.download, |page| page.check_head(response, user)))
    }
}

/// Returns the user whom a request's cookie or `Authorization` names.
pub fn user_in(credential: Option<&str>) -> usize {
    credential.and_then(|value| value.split_once("user=")?.1.parse().ok()).expect("the request names no user")
}

/// Returns the response's field that names the same user as the request's credential.
pub fn user_field(credential: Option<&str>) -> String {
    format!("x-user: {}", user_in(credential))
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
            None => ledger::record_error(&format!("{}: wrong bytes, {} before the end", self.target, self.rest.len())),
        }
        ledger::count("bytes checked", piece.len());
    }

    /// Checks that no bytes are missing, once the framing has marked the body as complete.
    pub fn end(self) {
        if !self.rest.is_empty() {
            ledger::record_error(&format!("{}: passed for whole with {} bytes missing", self.target, self.rest.len()));
        }
    }
}
