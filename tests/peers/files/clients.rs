//! curl against files.

use std::{fs, process::Command};

use crate::harness::*;

fn curl(server: &Server, options: &[&str], name: &str) -> Vec<u8> {
    let mut command = Command::new("curl");
    command.current_dir(server.dir()).args(["-q", "-fsS", "--noproxy", "*", "-o", "saved"]).args(options);
    assert!(command.arg(format!("http://{}/{name}", server.address())).status().unwrap().success());
    fs::read(server.path("saved")).unwrap()
}

#[test]
fn curl_resumes_a_download() {
    let bytes = noise(3 << 20);
    // The saved part is all zeros, which shows afterwards that curl did not fetch it again.
    let setup = Setup::new().file("www/a.iso", &bytes).file("saved", vec![0; 1_000_001]);
    let saved = curl(&setup.start("[[site.route]]\nroot = 'www'"), &["-C", "-"], "a.iso");
    assert!(saved == [&vec![0; 1_000_001], &bytes[1_000_001..]].concat());
}

#[test]
fn curl_decodes_each_coding() {
    let text = "a line of text\n".repeat(20_000);
    for cache in ["", "[server]\nfile_cache = false"] {
        let server = Setup::new()
            .file("www/a.txt", &text)
            .start(&format!("[[site.route]]\nroot = 'www'\ncompress = true\n{cache}"));
        for coding in ["zstd", "br", "gzip"] {
            let options = ["--compressed", "-D", "head", "-H", &format!("Accept-Encoding: {coding}")];
            assert!(curl(&server, &options, "a.txt") == text.as_bytes(), "{coding}");
            assert!(server.read("head").contains(&format!("Content-Encoding: {coding}")));
        }
    }
}
