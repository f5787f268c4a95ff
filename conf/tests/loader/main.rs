//! Tests of the loader, on files as operators write them.

mod certificates;
mod commands;
mod files;
mod manual;
mod messages;
mod replacements;
mod roots;
mod routes;
mod settings;
mod site_actions;
mod sites;
mod snippets;
mod streams;
mod templates;
mod upstreams;
mod values;

use std::{fs, path::PathBuf};

use tempfile::TempDir;
use turnpike_conf::{Config, Report};

/// A directory of config files, with an empty `public` in it.
struct Dir(TempDir);

impl Dir {
    fn new() -> Self {
        let dir = Self(tempfile::tempdir().unwrap());
        fs::create_dir(dir.path("public")).unwrap();
        dir
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn try_load(&self, main: impl AsRef<[u8]>) -> Result<(Config, Report), Report> {
        turnpike_conf::load(&self.write("main.toml", main))
    }

    /// Loads a config that must have no error and no warning.
    #[track_caller]
    fn load(&self, main: impl AsRef<[u8]>) -> Config {
        let (config, warnings) = self.try_load(main).unwrap_or_else(|report| panic!("{report}"));
        assert!(warnings.is_empty(), "{warnings}");
        config
    }

    /// Loads a config that must fail. Returns the report with this directory's name removed.
    #[track_caller]
    fn errors(&self, main: impl AsRef<[u8]>) -> String {
        let report = self.try_load(main).map(drop).expect_err("the config loaded");
        report.to_string().replace(&format!("{}/", self.0.path().display()), "")
    }
}

#[track_caller]
fn load(main: &str) -> Config {
    Dir::new().load(main)
}

/// A config of one route with these lines.
fn route(lines: &str) -> String {
    format!("[[site]]\n[[site.route]]\n{lines}\n")
}

/// A config whose one route has a fixed answer, and these lines.
fn answering(lines: &str) -> String {
    route(&format!("respond = 200\n{lines}"))
}

/// A config of these lines, and one site after them.
fn with_site(lines: &str) -> String {
    format!("{lines}\n[[site]]\n")
}

/// Checks that each case, put into a config by `wrap`, gives exactly one error, with these words in it.
#[track_caller]
fn refuses(wrap: impl Fn(&str) -> String, cases: &[(&str, &str)]) {
    for (case, words) in cases {
        let Err(report) = Dir::new().try_load(wrap(case)) else { panic!("{case}\nloaded") };
        let errors: Vec<_> = report.iter().filter(|each| each.is_error()).map(ToString::to_string).collect();
        assert!(errors.len() == 1 && prose(&errors[0]).contains(words), "{case}\nshould give {words}, not\n{report}");
    }
}

/// Like `refuses`, but expects exactly one warning and no error.
#[track_caller]
fn warns(wrap: impl Fn(&str) -> String, cases: &[(&str, &str)]) {
    for (case, words) in cases {
        let (_, report) = Dir::new().try_load(wrap(case)).unwrap_or_else(|report| panic!("{report}"));
        let matches = report.iter().count() == 1 && prose(&report.to_string()).contains(words);
        assert!(matches, "{case}\nshould give {words}, not\n{report}");
    }
}

/// A message without the line that it quotes, so that no test finds its own input in it.
fn prose(message: &str) -> String {
    let is_quote = |line: &str| line.trim_start().starts_with(|first: char| first.is_ascii_digit());
    message.lines().filter(|line| !is_quote(line)).collect::<Vec<_>>().join("\n")
}
