//! `basic_auth` with files that Apache's `htpasswd` has just written.

use std::process::Command;

use crate::harness::{Setup, basic};

#[test]
fn each_scheme_takes_passwords_of_any_length() {
    let setup = Setup::new().file("users", "");
    let passwords =
        [0, 1, 15, 16, 17, 33, 64, 71, 200].map(|length| "p:\u{e4} ".chars().cycle().take(length).collect::<String>());
    for scheme in ["-m", "-B", "-s", "-2", "-5"] {
        for (number, password) in passwords.iter().enumerate() {
            let mut htpasswd = Command::new("htpasswd");
            htpasswd.args(["-b", scheme]).arg(setup.path("users")).args([&format!("user{scheme}{number}"), password]);
            assert!(htpasswd.output().unwrap().status.success());
        }
    }
    let server = setup.start("[[site.route]]\nrespond = 200\nbasic_auth = { file = 'users' }");
    let status = |user: &str, password: &str| server.ask("GET /", &[&basic(user, password)], "").status;
    for scheme in ["-m", "-B", "-s", "-2", "-5"] {
        for (number, password) in passwords.iter().enumerate() {
            assert_eq!(status(&format!("user{scheme}{number}"), password), 200, "{scheme} with {password:?}");
        }
        assert_eq!(status(&format!("user{scheme}1"), "q"), 401);
    }
}
