//! Sharing and revalidation of entries, on a frozen clock.

use std::{fs, rc::Rc};

use conf::Action;
use tempfile::TempDir;

use super::{Cache, Entry, Found};
use crate::{
    fs::{Content, Root},
    message::Name,
    prepare::Prepared,
    runtime::testing::{advance, run},
};

/// Returns a directory that holds `a.txt`, a cache, and the roots of routes to that directory with these extra keys.
fn start<const N: usize>(routes: [&str; N]) -> (TempDir, &'static Cache, [Root; N]) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.txt"), "one").unwrap();
    let route = |(index, keys)| format!("[[site.route]]\nprefix = '/{index}'\nroot = {:?}\n{keys}\n", directory.path());
    let routes: String = routes.iter().enumerate().map(route).collect();
    let prepared = Prepared::for_test(&format!("[[site]]\nlisten = 8080\n{routes}"));
    let cache = Cache::new(prepared.config.server.file_cache, &prepared.private_files, Box::leak(Box::default()));
    let roots = std::array::from_fn(|index| {
        let route = &prepared.config.sites[0].routes[index];
        let Action::Files { root, .. } = &route.action else { panic!("the route has a root") };
        Root { dir: root.single().unwrap(), settings: &route.settings }
    });
    (directory, Box::leak(Box::new(cache)), roots)
}

async fn get(cache: &'static Cache, root: Root) -> Option<Rc<Entry>> {
    match cache.get(root, b"/a.txt").await.unwrap() {
        Found::File(entry) => Some(entry),
        Found::Directory | Found::Missing => None,
    }
}

#[test]
fn routes_to_one_directory_share_an_entry_and_keep_their_own_fields() {
    run(async {
        let values = ["max-age=0", "max-age=1", "max-age=2", "max-age=3", "max-age=4", "max-age=0"];
        let keys = values.map(|value| format!("cache_control = '{value}'"));
        let (_directory, cache, roots) = start(keys.each_ref().map(String::as_str));
        for (root, value) in roots.into_iter().zip(values) {
            let entry = get(cache, root).await.unwrap();
            assert_eq!(entry.head(b"/a.txt", root.settings).get(Name::CacheControl), Some(value.as_bytes()));
        }
        assert_eq!(cache.misses.get(), 1);
    });
}

#[test]
fn a_route_does_not_get_an_entry_that_its_own_rules_would_refuse() {
    run(async {
        let (directory, cache, [open, hiding, inside]) =
            start(["symlinks = 'follow'", "symlinks = 'follow'\nhide = ['*.txt']", "symlinks = 'inside'"]);
        let (outside, link) = (tempfile::NamedTempFile::new().unwrap(), directory.path().join("a.txt"));
        fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(outside.path(), link).unwrap();
        assert!(get(cache, open).await.is_some());
        assert!(get(cache, hiding).await.is_none());
        assert!(get(cache, inside).await.is_none());
    });
}

#[test]
fn a_changed_file_is_noticed_once_check_every_has_passed() {
    run(async {
        let (directory, cache, [root]) = start([""]);
        let holds = |entry: Rc<Entry>, text: &[u8]| matches!(&entry.version.content, Content::InMemory(bytes) if **bytes == *text);
        get(cache, root).await;
        fs::write(directory.path().join("a.txt"), "another").unwrap();
        assert!(holds(get(cache, root).await.unwrap(), b"one"));
        advance(cache.limits.check_every).await;
        assert!(holds(get(cache, root).await.unwrap(), b"another"));
    });
}
