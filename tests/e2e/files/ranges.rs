//! Range requests.

use std::os::unix::fs::FileExt;

use super::{get, serving, sparse};
use crate::harness::*;

#[test]
fn a_range_is_cut_to_the_file() {
    let server = serving(Setup::new(), "");
    for length in [536, 300_000] {
        let (bytes, target) = (noise(length), format!("/{length}"));
        server.write(&format!("www{target}"), &bytes);
        for (range, part) in [
            ("bytes=50-9999999", 50..length),
            ("bytes=0-0", 0..1),
            ("Bytes=7-", 7..length),
            ("bytes=-36", length - 36..length),
            ("bytes=-2000000", 0..length),
            ("bytes=1-99999999999999999999999", 1..length),
            ("bytes=9999999-, 3-4", 3..5),
        ] {
            let response = get(&server, &target, &[&format!("Range: {range}")]);
            let described = format!("bytes {}-{}/{length}", part.start, part.end - 1);
            assert_eq!((response.status, response.header("content-range")), (206, Some(&*described)), "{range}");
            assert!(response.body == bytes[part], "{range}");
        }
    }
}

#[test]
fn a_range_past_the_end_gets_416() {
    let server = serving(Setup::new().file("www/a", noise(1000)), "cache_control = 'max-age=9'");
    for range in ["2000-", "1000-1000", "-0", "1000-, 2000-"] {
        let response = get(&server, "/a", &[&format!("Range: bytes={range}")]);
        assert_eq!((response.status, response.header("content-range")), (416, Some("bytes */1000")), "{range}");
        assert_eq!(response.header("cache-control"), Some("no-store"));
    }
}

#[test]
fn a_range_that_is_malformed_or_wasteful_gets_the_whole() {
    let server = serving(Setup::new().file("www/a", noise(1000)).file("www/empty", ""), "");
    let many = format!("bytes={}", (0..65).map(|n| format!("{n}-{n},")).collect::<String>());
    for range in ["bytes=5-2", "bytes=", "bytes=-", "bytes=a-b", "bytes=+1-2", "lines=1-2", "bytes=0-,0-", &many] {
        let response = get(&server, "/a", &[&format!("Range: {range}")]);
        assert_eq!((response.status, response.body.len()), (200, 1000), "{range}");
    }
    let empty = get(&server, "/empty", &["Range: bytes=0-1023"]);
    assert_eq!((empty.status, empty.header("content-length")), (200, Some("0")));
    assert_eq!(server.ask("HEAD /a", &["Range: bytes=0-1"], "").status, 200);
}

#[test]
fn several_ranges_come_as_parts_in_the_order_asked() {
    let server = serving(Setup::new(), "");
    for length in [1000, 300_000] {
        let bytes = noise(length);
        server.write(&format!("www/{length}.pdf"), &bytes);
        let response = get(&server, &format!("/{length}.pdf"), &["Range: bytes=500-, 0-9"]);
        let boundary =
            response.header("content-type").unwrap().strip_prefix("multipart/byteranges; boundary=").unwrap();
        let part = |first: usize, last: usize| {
            let fields = format!("Content-Type: application/pdf\r\nContent-Range: bytes {first}-{last}/{length}");
            [format!("\r\n--{boundary}\r\n{fields}\r\n\r\n").as_bytes(), &bytes[first..=last]].concat()
        };
        assert_eq!((response.status, response.header("content-range")), (206, None));
        assert!(
            response.body == [part(500, length - 1), part(0, 9), format!("\r\n--{boundary}--\r\n").into()].concat()
        );
    }
}

#[test]
fn a_range_may_lie_past_4_gib() {
    let server = serving(Setup::new(), "");
    let (offset, bytes) = (5 << 30, noise(100_000));
    sparse(&server, "www/big", offset).write_all_at(&bytes, offset).unwrap();
    let response = get(&server, "/big", &[&format!("Range: bytes={offset}-")]);
    assert_eq!(response.header("content-range"), Some("bytes 5368709120-5368809119/5368809120"));
    assert!(response.body == bytes);
}

#[test]
fn the_log_tells_how_far_a_broken_download_got() {
    let server = serving(Setup::new(), "");
    sparse(&server, "www/long", 1 << 30);
    let mut client = server.connect();
    client.send_request("GET /long", &[], "");
    client.read_head();
    client.read_bytes(9 << 20);
    client.reset();
    let line = server.wait_access("/long");
    let sent: u64 = line.split_once("\" 200 ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!((8 << 20..100 << 20).contains(&sent), "{line}");
}
