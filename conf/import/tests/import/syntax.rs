//! Files, includes, dumps and errors.

use std::fs;

use crate::{assert_lines, import, try_import};

const SITE: &str =
    "# The shop\nserver {\n    server_name a.test;\n    location / { proxy_pass http://127.0.0.1:1; }\n}\n";

fn import_files(files: &[(&str, &str)]) -> Result<turnpike_import::Import, String> {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
        fs::write(dir.path().join(name), text).unwrap();
    }
    let own_dir = format!("{}/", dir.path().display());
    turnpike_import::import_file(&dir.path().join(files[0].0)).map_err(|error| error.to_string().replace(&own_dir, ""))
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let saved = import(&format!("\u{feff}{}", SITE.replace('\n', "\r\n")));
    assert_eq!((saved.toml, saved.report), (import(SITE).toml, import(SITE).report));
}

#[test]
fn includes_start_at_the_main_directory_and_go_by_name() {
    let site = |name: &str| format!("server {{ server_name {name}; include snippets/answer.conf; }}");
    let (a, b) = (site("a.test"), site("b.test"));
    let files = [
        ("nginx.conf", "events {} http { include sites/*; include conf.d/*.conf; }"),
        ("sites/b", &*b),
        ("sites/a", &*a),
        ("sites/.a.swp", "{{{"),
        ("snippets/answer.conf", "return 204;"),
    ];
    assert_lines(&import_files(&files).unwrap(), &[r#"hosts = "a.test""#, "default = true", r#"hosts = "b.test""#]);
    // One site's file finds the snippets of the config above it.
    assert_lines(&import_files(&[files[1], files[0], files[4]]).unwrap(), &["respond = 204"]);
}

#[test]
fn a_dump_is_read_without_the_disk_and_keeps_its_lines() {
    let dump = format!(
        "nginx: the configuration file /etc/nginx/nginx.conf syntax is ok\n\
         # configuration file /etc/nginx/nginx.conf:\nhttp {{ include /etc/nginx/sites-enabled/*; }}\n\n\
         # configuration file /etc/nginx/sites-enabled/shop:\n{}",
        SITE.replace("a.test;", "a.test;\nmirror /copy;")
    );
    let import = import(&dump);
    assert_lines(&import, &["# The shop", r#"hosts = "a.test""#]);
    assert!(
        import.report.contains("/etc/nginx/sites-enabled/shop:4: not translated: mirror /copy"),
        "{}",
        import.report
    );
    let error = try_import(&dump.replace("sites-enabled/*", "mime.types")).unwrap_err().to_string();
    assert!(error.starts_with("/etc/nginx/nginx.conf:1: cannot read /etc/nginx/mime.types"), "{error}");
}

#[test]
fn errors_name_the_file_and_line() {
    for (text, expected) in [
        ("server {\n  listen 80\n}", "part:2: `listen 80` does not end with `;`"),
        (
            "server {\n  sendfile on\n  deny all;\n}",
            "part:2: `sendfile on deny all` has too many arguments; is a `;` missing?",
        ),
        ("\nserver {\n  location / {\n}", "part:2: the block of `server` has no closing `}`"),
        ("server {}\n}", "part:2: this `}` closes no block"),
        ("server {\n  return 200 \"ok;\n}", "part:2: this quote is never closed"),
        ("server {\n  listen 99999;\n}", "part:2: `listen 99999` has no valid address"),
        ("server {\n  listen 80\n  deny all;\n}", "part:2: `listen` has no parameter `deny`; is a `;` missing?"),
        ("location / {}", "part:1: `location /` cannot stand in the `http` context"),
        ("\n\ninclude gone.conf;", "part:3: cannot read gone.conf: No such file or directory (os error 2)"),
        ("\ninclude nginx.conf;", "part:2: include cycle: nginx.conf includes itself"),
    ] {
        assert_eq!(import_files(&[("nginx.conf", "http { include part; }"), ("part", text)]).unwrap_err(), expected);
    }
    assert!(try_import("events {}").unwrap_err().to_string().contains("has no `server` block"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let error = |text: &str| try_import(text).unwrap_err().to_string();
    assert!(error(&"a {".repeat(100_000)).contains("32 levels deep at most"));
    assert!(error(&" ".repeat((16 << 20) + 1)).contains("16 MiB"));
    assert!(error("s\0e\0r\0").contains("UTF-16"));
    assert!(error(&format!("server {{ {} }}", "location /a {}".repeat(5001))).contains("5000 locations at most"));
    // Each file includes the next twice, so the last would be read a billion times.
    let texts: Vec<_> = (0..30).map(|it| (it.to_string(), format!("include {0}; include {0};", it + 1))).collect();
    let files: Vec<_> = texts.iter().map(|(name, text)| (&**name, &**text)).chain([("30", "")]).collect();
    assert!(import_files(&files).unwrap_err().contains("at most"));
}

#[test]
fn a_block_of_lua_is_skipped_whole() {
    let import = import("server { location / { access_by_lua_block { if a then b('}') end -- }\n } return 204; } }");
    assert_lines(&import, &["respond = 204", "allow = []"]);
}

#[test]
fn a_directory_stands_for_its_main_config() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("nginx.conf"), "http { server { return 204; } }").unwrap();
    assert_lines(&turnpike_import::import_file(dir.path()).unwrap(), &["respond = 204"]);
}
