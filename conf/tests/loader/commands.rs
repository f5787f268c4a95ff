//! The configs of `serve` and `proxy`.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, time::Duration};

use turnpike_conf::{Action, Config, Report, Symlinks, proxy, serve};

use crate::Dir;

#[test]
fn serve_lists_a_directory_of_any_name_and_sees_changes_at_once() {
    let dir = Dir::new();
    for name in [&b"${HOME}"[..], b"a \"b\" 'c' {host}", b"\xff\n", b"~", b"false"] {
        let path = dir.path("public").join(OsStr::from_bytes(name));
        fs::create_dir(&path).unwrap();
        let (config, warnings) = serve(&path, "127.0.0.1:8080", Symlinks::Follow).unwrap();
        let route = &config.sites[0].routes[0];
        assert!(matches!(&route.action, Action::Files { root, .. } if root.single() == Some(&path)));
        assert!(route.settings.listing && warnings.is_empty());
        assert_eq!(config.server.file_cache.unwrap().check_every, Duration::ZERO);
        assert_eq!(config.listeners[0].address.to_string(), "127.0.0.1:8080");
    }
}

#[test]
fn serve_refuses_what_is_no_directory() {
    let dir = Dir::new();
    for (path, cause) in [(dir.path("gone"), "No such file"), (dir.write("file", ""), "Not a directory")] {
        let report = serve(&path, "8080", Symlinks::Follow).unwrap_err().to_string();
        assert!(report.starts_with(&format!("error: cannot serve {}: {cause}", path.display())), "{report}");
    }
}

#[test]
fn proxy_balances_over_all_its_arguments() {
    let (config, _) = proxy(&["3000".into(), "http://localhost:3001/".into()], "localhost:8080").unwrap();
    let servers: Vec<_> = config.upstreams[0].servers.iter().map(|server| server.address.to_string()).collect();
    assert_eq!(servers, ["127.0.0.1:3000", "localhost:3001"]);
    assert!(matches!(config.sites[0].routes[0].action, Action::Proxy(0)));
}

#[test]
fn faults_on_the_command_line_name_the_argument_and_no_file() {
    let report = proxy(&["app".into()], "eighty").unwrap_err().to_string();
    assert!(report.contains("`app` is not an address: it has no port"), "{report}");
    assert!(report.contains("`eighty` is not an address to listen on") && !report.contains("-->"), "{report}");
}

/// Checks at compile time that these types can be shared between threads.
const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    shared::<(Config, Report)>();
};
