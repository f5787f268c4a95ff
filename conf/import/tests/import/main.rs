//! The importer from outside: nginx text in, TOML and a report out. `tests/peers/import` compares behaviour with nginx.

mod brevity;
mod closed;
mod idioms;
mod lexer;
mod scale;
mod syntax;

use std::{fs, path::Path};

use turnpike_import::{Error, Import};

fn try_import(text: &str) -> Result<Import, Error> {
    turnpike_import::import(Path::new("/nowhere/site.conf"), text.as_bytes())
}

/// Imports a config, and checks that the loader has nothing against the result but files that are missing here.
#[track_caller]
fn import(text: &str) -> Import {
    let import = try_import(text).unwrap();
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("turnpike.toml"), &import.toml).unwrap();
    let (Ok((_, report)) | Err(report)) = conf::load(&dir.path().join("turnpike.toml"));
    for diagnostic in report.iter().map(ToString::to_string) {
        // A `$name` in the output is text that was no variable in nginx either.
        let is_harmless = diagnostic.contains("No such file") || diagnostic.contains("is plain text here");
        assert!(is_harmless, "{text}\n{}\n{diagnostic}", import.toml);
    }
    import
}

/// Imports a server with this body.
#[track_caller]
fn server(body: &str) -> Import {
    import(&format!("server {{\n{body}\n}}"))
}

/// Asserts that the TOML has these lines, in this order.
#[track_caller]
fn assert_lines(import: &Import, expected: &[&str]) {
    let mut lines = import.toml.lines();
    for line in expected {
        assert!(
            lines.any(|own| own == *line),
            "`{line}` is missing or misplaced in\n{}\n{}",
            import.toml,
            import.report
        );
    }
}
