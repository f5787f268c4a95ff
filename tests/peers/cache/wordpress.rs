//! The manual's one-second cache in front of a real WordPress.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use crate::harness::{Message, WordPress, wait_for};

/// Returns the `Cookie` line with which a browser follows this response.
fn cookies_of(response: &Message) -> String {
    let pairs: Vec<_> = response.all("set-cookie").iter().map(|line| line.split(';').next().unwrap()).collect();
    format!("Cookie: {}", pairs.join("; "))
}

fn is_hit(response: &Message) -> bool {
    response.header("cache-status").unwrap().starts_with("Turnpike; hit")
}

#[test]
fn visitors_share_a_page_and_neither_an_editor_nor_a_commenter_gets_or_gives_one() {
    let site = WordPress::start(&WordPress::config(4));
    let editor = cookies_of(&site.ask("POST /wp-login.php", &[], "log=the-editor&pwd=secret"));
    let comment =
        "comment_post_ID=1&author=A&email=commenter@example.com&comment=Awaits+approval&wp-comment-cookies-consent=yes";
    let commenter = cookies_of(&site.ask("POST /wp-comments-post.php", &[], comment));
    let users = [(editor, "Howdy, "), (commenter, "commenter@example.com")];

    let as_users = |target: &str| {
        for (cookies, mark) in &users {
            let own = site.ask(&format!("GET {target}"), &[cookies], "");
            assert_eq!(own.header("cache-status"), Some("Turnpike; fwd=bypass; detail=cookie"));
            assert!(own.text().contains(mark), "{}", own.text());
        }
    };
    let as_visitor = |target: &str| {
        let page = site.ask(&format!("GET {target}"), &["Cookie: _ga=1"], "");
        assert!(page.text().contains("Hello world!") && !users.iter().any(|(_, mark)| page.text().contains(mark)));
        assert!(page.header("set-cookie").is_none());
        page
    };

    // The users come first, while nothing is stored.
    as_users("/?p=1");
    assert!(!is_hit(&as_visitor("/?p=1")));
    // Then all at once, until the visitors' page has been refreshed with an edit.
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| (0..200).take_while(|_| !is_done.load(SeqCst)).for_each(|_| as_users("/?p=1")));
        assert!((0..20).all(|_| !as_visitor("/?p=1").header("cache-status").unwrap().contains("miss")));
        let nonce = site.ask("GET /wp-admin/admin-ajax.php?action=rest-nonce", &[&users[0].0], "");
        let headers = [&users[0].0[..], &format!("X-WP-Nonce: {}", nonce.text())];
        assert_eq!(site.ask("POST /?rest_route=/wp/v2/posts/1", &headers, "content=Just+edited").status, 200);
        let edited = wait_for("the edit", || Some(as_visitor("/?p=1")).filter(|it| it.text().contains("Just edited")));
        is_done.store(true, SeqCst);
        assert!(is_hit(&edited) || edited.header("cache-status").unwrap().contains("collapsed"));
    });
}
