//! Files on disk: their encodings, their limits, `include`, and where paths start.

use std::{fs, os::unix::fs::symlink};

use turnpike_conf::{Action, Address, ListenAddress};

use crate::{Dir, load, refuses, route, with_site};

fn site(host: &str) -> String {
    format!("[[site]]\nhosts = '{host}'\n")
}

#[test]
fn a_file_saved_on_windows_reads_like_any_other() {
    let config = load(&format!("\u{feff}{}", route("respond.body = '''\na\nb'''").replace('\n', "\r\n")));
    assert!(matches!(&config.sites[0].routes[0].action, Action::Respond { body: Some(body), .. } if body == "a\nb"));
}

#[test]
fn other_encodings_are_named() {
    let dir = Dir::new();
    for text in ["\u{feff}[[site]]", "[[site]]"] {
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let errors = dir.errors(text.encode_utf16().flat_map(bytes).collect::<Vec<_>>());
            assert!(errors.contains("main.toml looks like UTF-16"), "{errors}");
        }
    }
    let errors = dir.errors(b"[[site]]\n# gr\xf6\xdfe\n");
    assert!(errors.contains("not UTF-8") && errors.contains("main.toml:2:5"), "{errors}");
}

#[test]
fn a_main_file_that_is_missing_or_no_file_is_named() {
    let dir = Dir::new();
    for (name, cause) in [("gone.toml", "No such file"), ("public", "it is not a regular file")] {
        let report = turnpike_conf::load(&dir.path(name)).unwrap_err().to_string();
        assert!(report.contains(&format!("{name}: {cause}")), "{report}");
    }
}

#[test]
fn an_empty_file_is_an_error_but_an_empty_directory_of_sites_is_not() {
    assert!(Dir::new().errors("").contains("there is no site"));
    let (config, warnings) = Dir::new().try_load("include = 'sites/*.toml'").unwrap();
    assert!(config.sites.is_empty() && warnings.to_string().contains("there is no site"));
}

#[test]
fn included_files_come_in_name_order_and_once_each() {
    let dir = Dir::new();
    for name in ["b", "a", "c", ".hidden"] {
        dir.write(&format!("[x]/sites/{name}.toml"), site(name.trim_start_matches('.')));
    }
    fs::create_dir(dir.path("[x]/sites/directory.toml")).unwrap();
    let main = format!("include = ['sites/c.toml', 'sites/*.toml', 'none/*', '*.toml']\n{}", site("main"));
    let (config, _) = turnpike_conf::load(&dir.write("[x]/main.toml", main)).unwrap();
    assert_eq!(config.sites.iter().map(|site| &site.name).collect::<Vec<_>>(), ["main", "c", "a", "b"]);
}

#[test]
fn an_included_file_shares_upstreams_and_the_main_files_directory() {
    let dir = Dir::new();
    dir.write("sites/a.toml", route("root = 'public'\nproxy = 'app'"));
    dir.write("sites/b.toml", "upstream.app.servers = 'unix:app.sock'");
    let config = dir.load("include = 'sites/*.toml'");
    assert!(
        matches!(&config.sites[0].routes[0].action, Action::Files { root, .. } if root.single() == Some(&dir.path("public")))
    );
    assert_eq!(config.upstreams[0].servers[0].address, Address::Unix(dir.path("app.sock")));
    assert!(config.locate(config.sites[0].routes[0].origin).to_string().ends_with("/sites/a.toml:2"));
}

#[test]
fn an_included_file_holds_only_sites_and_upstreams() {
    let dir = Dir::new();
    dir.write("more.toml", "include = 'x'\n[server]\n[upstream.app]\nservers = ':1'");
    let errors = dir.errors(with_site("include = 'more.toml'\nupstream.app.servers = ':2'"));
    for words in ["`include` belongs in the main file", "`server` belongs in the main", "the other is at main.toml:2"] {
        assert!(errors.contains(words), "{errors}");
    }
}

#[test]
fn a_file_that_cannot_be_included_is_not_blamed_for_what_it_would_bring() {
    let using_app = |include: &str| format!("include = '{include}'\n{}", route("proxy = 'app'"));
    refuses(using_app, &[("gone.toml", "gone.toml: No such file"), ("a/***", "not a valid pattern")]);
}

#[test]
fn symbolic_links_in_paths_stay() {
    let dir = Dir::new();
    symlink("public", dir.path("current")).unwrap();
    symlink(".", dir.path("link")).unwrap();
    dir.write("main.toml", "[[site]]\nlisten = 'unix:./web.sock'\nroute.root = './current/'");
    let (config, _) = turnpike_conf::load(&dir.path("link/main.toml")).unwrap();
    let Action::Files { root, .. } = &config.sites[0].routes[0].action else { panic!() };
    assert_eq!(root.single().unwrap().as_os_str(), dir.path("link/current"));
    assert_eq!(config.listeners[0].address, ListenAddress::Unix(dir.path("link/web.sock")));
}

#[test]
fn the_size_limit_holds_for_all_files_together() {
    let dir = Dir::new();
    dir.write("big.toml", vec![b'#'; (16 << 20) - 10]);
    assert!(dir.errors(with_site("include = 'big.toml'")).contains("may have 16 MiB"));
}

#[test]
fn deep_nesting_is_refused() {
    let deep = |open: &str, close: &str, depth| format!("x = {}1{}", open.repeat(depth), close.repeat(depth));
    assert!(Dir::new().errors(deep("[", "]", 20)).contains("nested 16 deep at most"));
    let dotted = format!("{{{}a=", "a.".repeat(70));
    for text in [deep("[", "]", 50_000), deep("{a=", "}", 50_000), "a.".repeat(50_000) + "a=1", deep(&dotted, "}", 70)]
    {
        assert!(Dir::new().errors(text).contains("nested"));
    }
}
