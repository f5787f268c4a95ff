//! The pages behind the response cache, which an editor keeps changing and purging. No client may get a version that a
//! finished purge has removed. Half of the pages differ for each user, under the same URL.

use std::{
    fs::{self, File},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use crate::{
    app_process::framed_at_random,
    harness::{Message, Process, Server, reply},
    ledger,
    transfer::{OFFSETS, content, user_field, user_in},
};

const PAGES: usize = 120;
/// The number of these has no factor in common with that of [`KINDS`], so each kind has each length.
const LENGTHS: [usize; 5] = [10, 3000, 20_000, 70_000, 600_000];
const BETWEEN_EDITS: Duration = Duration::from_millis(400);

/// The oldest version of each page that a client may still get.
static FLOORS: [AtomicU64; PAGES] = [const { AtomicU64::new(0) }; PAGES];

/// How the app lets a page be cached, or what keeps one user's page from another user.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Public,
    /// Public, and revalidated each second.
    ShortLived,
    Private,
    VariesByCookie,
    /// The route has the cookie in its `cache.key`.
    Keyed,
    SetsCookie,
    /// The request has `Authorization`, and the response is not `public`.
    Authorized,
    /// The request has a cookie, and only the route gives a lifetime.
    Unmarked,
}

const KINDS: [Kind; 12] = {
    use Kind::*;
    [
        Public,
        VariesByCookie,
        ShortLived,
        Keyed,
        Public,
        Private,
        Public,
        SetsCookie,
        ShortLived,
        Authorized,
        Public,
        Unmarked,
    ]
};

#[derive(Clone, Copy)]
pub struct Page {
    number: usize,
    /// The oldest version that was left when the page was picked.
    floor: u64,
}

impl Page {
    /// Picks a page. Those with low numbers are popular.
    pub fn random() -> Self {
        Self::numbered(fastrand::usize(..=fastrand::usize(..PAGES)))
    }

    fn numbered(number: usize) -> Self {
        Self { number, floor: FLOORS[number].load(SeqCst) }
    }

    pub fn path(self) -> String {
        format!("/{}/{}/", if self.kind() == Kind::Keyed { "keyed" } else { "pages" }, self.number)
    }

    pub fn is_personal(self) -> bool {
        !matches!(self.kind(), Kind::Public | Kind::ShortLived)
    }

    pub fn needs_authorization(self) -> bool {
        self.kind() == Kind::Authorized
    }

    /// Checks a response's version, and returns the body that it must have.
    pub fn check_head(self, response: &Message, user: Option<usize>) -> &'static [u8] {
        let version = response.header("x-version").and_then(|it| it.parse().ok()).unwrap_or_else(|| {
            ledger::record_error(&format!("{} has no version: {response:?}", self.path()));
            self.floor
        });
        if version < self.floor {
            ledger::record_error(&format!("{} was purged up to version {}: {response:?}", self.path(), self.floor));
        }
        let pages = if self.is_personal() { "personal pages" } else { "public pages" };
        let is_hit = response.header("cache-status").is_some_and(|status| status.contains("; hit"));
        ledger::count(pages, 1);
        ledger::count(&format!("cache hits on {pages}"), is_hit.into());
        self.content(version, user)
    }

    fn kind(self) -> Kind {
        KINDS[self.number % KINDS.len()]
    }

    fn content(self, version: u64, user: Option<usize>) -> &'static [u8] {
        let seed = version << 32 | (user.unwrap_or(0) << 16 | self.number) as u64;
        content(fastrand::Rng::with_seed(seed).usize(..OFFSETS), LENGTHS[self.number % LENGTHS.len()])
    }

    /// The file whose length is the page's version. The apps read that atomically, and it outlives them.
    fn version_file(self) -> String {
        format!("page-{}.version", self.number)
    }
}

/// Answers a request, in an app's process.
pub fn answer(request: &Message) -> Vec<u8> {
    let page = Page::numbered(request.target.split('/').nth(2).unwrap().parse().unwrap());
    let version = fs::metadata(page.version_file()).map_or(0, |file| file.len());
    let credential = request.header("cookie").or(request.header("authorization"));
    let user = page.is_personal().then(|| user_in(credential));
    let etag = format!("\"{version}-{}\"", user.unwrap_or(0));
    let mut fields = vec![format!("X-Version: {version}"), format!("Cache-Tag: page-{}", page.number)];
    fields.extend(user.map(|_| user_field(credential)));
    fields.push(format!("ETag: {etag}"));
    let policy: &[&str] = match page.kind() {
        Kind::Public | Kind::Keyed | Kind::Authorized => &["Cache-Control: max-age=3600"],
        Kind::ShortLived => &["Cache-Control: max-age=1"],
        Kind::Private => &["Cache-Control: private, max-age=3600"],
        Kind::VariesByCookie => &["Cache-Control: max-age=3600", "Vary: Cookie"],
        Kind::SetsCookie => &["Cache-Control: max-age=3600", "Set-Cookie: visited=1"],
        Kind::Unmarked => &[],
    };
    let fields: Vec<_> = fields.iter().map(String::as_str).chain(policy.iter().copied()).collect();
    match request.header("if-none-match") == Some(&etag) {
        true => reply(304, &fields, ""),
        false => framed_at_random(&fields, page.content(version, user)),
    }
}

/// Changes and purges pages until `done`, whatever fault is under way.
pub fn spawn_editor<'scope>(scope: &'scope Scope<'scope, '_>, server: &'scope Server, done: &'scope AtomicBool) {
    scope.spawn(move || {
        while !done.load(SeqCst) {
            ledger::must_succeed("a purge", || change_and_purge(server, Page::random()));
            thread::sleep(BETWEEN_EDITS);
        }
    });
}

fn change_and_purge(server: &Server, page: Page) {
    let file = File::options().create(true).append(true).open(server.path(&page.version_file())).unwrap();
    let version = file.metadata().unwrap().len() + 1;
    file.set_len(version).unwrap();
    let (url, tag) = (format!("http://localhost{}", page.path()), format!("page-{}", page.number));
    let choices: [&[&str]; 3] = [&["purge", &url], &["purge", "--prefix", &url], &["purge", "--tag", &tag]];
    let start = Instant::now();
    let outcome = server.cli(if fastrand::u8(..50) == 0 { &["purge", "--all"] } else { choices[fastrand::usize(..3)] });
    if outcome.code != Some(0) {
        let names = |worker: &Process| outcome.stderr.contains(&format!("worker {} has not confirmed", worker.0));
        assert!(ledger::workers_killed_since(start).iter().any(names), "{outcome:?}");
        return ledger::count("purges that a frozen worker did not confirm", 1);
    }
    FLOORS[page.number].store(version, SeqCst);
    ledger::count("purges", 1);
}
