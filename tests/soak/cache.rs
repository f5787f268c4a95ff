//! The response cache under purges, evictions and kills. No byte may be wrong, and no client may get a version of a page
//! that a finished purge has removed.

use std::{
    fs,
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    WORKERS,
    apps::in_chunks,
    harness::{App, Conn, Message, Server, Setup, Signal, reply, wait_gone, wait_until},
    seconds,
};

const PAGES: usize = 120;
const CACHE_SIZE: u64 = 8 << 20;
const CONFIG: &str = "
    [server]
    workers = $WORKERS
    cache_dir = 'cache'
    cache_size = $SIZE
    [[site.route]]
    proxy = '$APP'
    cache = true
";

/// The state that the app, the clients and the faults share.
struct Site {
    /// The version of each page that the app serves, and the oldest one that a client may still get.
    versions: [AtomicU64; PAGES],
    floors: [AtomicU64; PAGES],
    /// Goes up before and after each kill of a worker, so it is odd during one.
    kills: AtomicU64,
    checked: AtomicU64,
    hits: AtomicU64,
}

fn content(page: usize, version: u64) -> Vec<u8> {
    let mut bytes = vec![0; [10, 3000, 70_000, 600_000][page % 4]];
    fastrand::Rng::with_seed(version << 16 | page as u64).fill(&mut bytes);
    bytes
}

/// One page in three must be revalidated each second.
fn answer(site: &Site, request: &Message) -> Vec<u8> {
    let page: usize = request.target.trim_matches('/').parse().unwrap();
    let version = site.versions[page].load(SeqCst);
    let lifetime = format!("Cache-Control: max-age={}", if page.is_multiple_of(3) { 1 } else { 3600 });
    let (tag, etag) = (format!("Cache-Tag: page-{page}"), format!("ETag: {version}"));
    if request.header("if-none-match") == Some(&version.to_string()) {
        reply(304, &[&lifetime, &etag], "")
    } else if fastrand::bool() {
        reply(200, &[&lifetime, &tag, &etag], content(page, version))
    } else {
        reply(200, &[&lifetime, &tag, &etag, "Transfer-Encoding: chunked"], in_chunks(&content(page, version)))
    }
}

/// Asks for a page over HTTP/1.0, in which a body needs no decoding. Returns its head and body.
fn fetch(address: &str, page: usize) -> io::Result<(String, Vec<u8>)> {
    let (mut conn, mut bytes) = (Conn::try_open(address)?, Vec::new());
    conn.try_send(format!("GET /{page}/ HTTP/1.0\r\nHost: localhost\r\n\r\n"))?;
    conn.read_to_end(&mut bytes)?;
    let end = bytes.windows(4).position(|end| end == b"\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((String::from_utf8_lossy(&bytes[..end]).into(), bytes.split_off(end + 4)))
}

fn visit(site: &Site, address: &str) {
    let page = fastrand::usize(..=fastrand::usize(..PAGES));
    let (floor, kills) = (site.floors[page].load(SeqCst), site.kills.load(SeqCst));
    let fetched = fetch(address, page);
    let is_excused = kills % 2 == 1 || site.kills.load(SeqCst) != kills;
    let Ok((head, body)) = fetched else { return assert!(is_excused, "/{page}/: {fetched:?}") };
    let version = head.lines().find_map(|line| line.strip_prefix("ETag: ")?.parse().ok());
    let version = version.unwrap_or_else(|| panic!("/{page}/: {head}"));
    assert!(version >= floor, "/{page}/ has version {version} after the purge of all before {floor}: {head}");
    let expected = content(page, version);
    assert!(expected.starts_with(&body) && (body.len() == expected.len() || is_excused), "/{page}/ is wrong: {head}");
    site.checked.fetch_add(1, SeqCst);
    site.hits.fetch_add(head.contains("Turnpike; hit").into(), SeqCst);
}

fn change_and_purge(site: &Site, server: &Server) {
    let page = fastrand::usize(..=fastrand::usize(..PAGES));
    let version = site.versions[page].fetch_add(1, SeqCst) + 1;
    let (url, tag) = (format!("http://localhost/{page}/"), format!("page-{page}"));
    let choices: [&[&str]; 3] = [&["purge", &url], &["purge", "--prefix", &url], &["purge", "--tag", &tag]];
    let outcome = server.cli(if fastrand::u8(..50) == 0 { &["purge", "--all"] } else { choices[fastrand::usize(..3)] });
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    site.floors[page].store(version, SeqCst);
}

fn inject_fault(site: &Site, server: &Server) {
    let command = |name| assert_eq!(server.cli(&[name]).code, Some(0), "{name}");
    match fastrand::u8(..5) {
        0 => command("reload"),
        1 => command("upgrade"),
        2 => server.helper("cache").into_iter().for_each(|helper| helper.signal(Signal::SIGKILL)),
        3 => fastrand::choice(files(server)).into_iter().for_each(|file| _ = fs::remove_file(file.path())),
        _ => {
            wait_until("the old workers to exit", || server.workers().len() == WORKERS);
            let worker = fastrand::choice(server.workers()).unwrap();
            site.kills.fetch_add(1, SeqCst);
            worker.signal(Signal::SIGKILL);
            wait_gone(&[worker]);
            command("status");
            site.kills.fetch_add(1, SeqCst);
        }
    }
}

fn files(server: &Server) -> Vec<fs::DirEntry> {
    fs::read_dir(server.path("cache")).into_iter().flatten().flatten().collect()
}

/// Tells the other threads to stop when it is dropped, also by a panic.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn no_cached_byte_is_wrong_and_no_purged_page_returns() {
    let zeros = || std::array::from_fn(|_| AtomicU64::new(0));
    let (kills, checked, hits) = Default::default();
    let site = Arc::new(Site { versions: zeros(), floors: zeros(), kills, checked, hits });
    let app = App::listen().answer({
        let site = Arc::clone(&site);
        move |request| answer(&site, request)
    });
    let server = Setup::new().var("APP", app.address()).var("WORKERS", WORKERS).var("SIZE", CACHE_SIZE).start(CONFIG);
    // A worker that is killed before this would fail the start.
    server.wait_error("started:");
    let (end, done) = (Instant::now() + Duration::from_secs(seconds()), AtomicBool::new(false));
    let repeat = |pause: u64, step: &(dyn Fn() + Sync)| {
        let _stop = Stop(&done);
        while Instant::now() < end && !done.load(SeqCst) {
            step();
            thread::sleep(Duration::from_millis(pause));
        }
    };
    thread::scope(|scope| {
        (0..6).for_each(|_| _ = scope.spawn(|| repeat(10, &|| visit(&site, &server.address()))));
        scope.spawn(|| repeat(100, &|| change_and_purge(&site, &server)));
        repeat(1500, &|| inject_fault(&site, &server));
    });

    let is_partial = |file: &fs::DirEntry| file.path().extension().is_some_and(|it| it == "filling");
    wait_until("the partial files to go", || !files(&server).iter().any(is_partial));
    let size: u64 = files(&server).iter().filter_map(|file| file.metadata().ok()).map(|found| found.len()).sum();
    let (checked, hits) = (site.checked.load(SeqCst), site.hits.load(SeqCst));
    println!("cache: {checked} responses checked, {hits} of them hits; {size} bytes stored");
    assert!(size <= CACHE_SIZE && hits > checked / 10);
}
