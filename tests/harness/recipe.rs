//! Takes the config and the commands of a recipe out of the manual, so that a test runs what the reader would paste.
//!
//! ```ignore
//! let recipe = Recipe::read("deploy.md", "Restart one backend at a time").with("127.0.0.1:8001", app.address());
//! let server = Setup::new().start(&recipe.config(0));
//! assert_eq!(server.shell(&recipe.block("sh", 0)).code, Some(0));
//! ```

use std::{fs, path::Path};

/// The system's directories, which become the test's own.
const DIRECTORIES: [&str; 5] = ["/etc/turnpike/", "/var/log/turnpike/", "/var/www/", "/srv/", "/run/"];

/// One section of a page in `docs/`.
#[derive(Debug, Clone)]
pub struct Recipe {
    /// Each fenced code block, as its language and its text.
    blocks: Vec<(String, String)>,
}

impl Recipe {
    /// Reads the code blocks from `heading`, of any level, up to the next heading.
    #[track_caller]
    pub fn read(page: &str, heading: &str) -> Self {
        let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)).unwrap();
        let is_wanted = |line: &str| line.starts_with('#') && line.trim_start_matches('#').trim() == heading;
        let mut lines = text.lines().skip_while(|line| !is_wanted(line)).skip(1);
        let mut blocks = Vec::new();
        while let Some(line) = lines.next().filter(|line| !line.starts_with('#')) {
            if let Some(language) = line.strip_prefix("```") {
                let code = lines.by_ref().take_while(|line| *line != "```").flat_map(|line| [line, "\n"]);
                blocks.push((language.to_owned(), code.collect()));
            }
        }
        assert!(!blocks.is_empty(), "docs/{page} has no code under a heading {heading:?}");
        Self { blocks }
    }

    /// Replaces `text` in every block, such as a backend's address with a mock's. Fails if the recipe lacks it.
    #[track_caller]
    pub fn with(mut self, text: &str, replacement: impl AsRef<str>) -> Self {
        assert!(self.blocks.iter().any(|(_, code)| code.contains(text)), "the recipe has no {text:?}");
        self.blocks.iter_mut().for_each(|(_, code)| *code = code.replace(text, replacement.as_ref()));
        self
    }

    /// Returns the block with this index among those in `language`, with the system's directories replaced by `$DIR/`.
    #[track_caller]
    pub fn block(&self, language: &str, index: usize) -> String {
        let block = self.blocks.iter().filter(|(own, _)| own == language).nth(index);
        let (_, code) = block.unwrap_or_else(|| panic!("the recipe has no {language} block number {index}"));
        DIRECTORIES.iter().fold(code.clone(), |code, directory| code.replace(directory, "$DIR/"))
    }

    /// Returns a TOML block as a snippet for [`Setup::start`](super::Setup::start). Each site that names no listener
    /// gets `$ADDR`, with TLS if the site has a `tls` key.
    #[track_caller]
    pub fn config(&self, index: usize) -> String {
        let block = self.block("toml", index);
        let mut parts = block.split("[[site]]");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |config, site| {
            let has = |key| site.lines().take_while(|line| !line.starts_with('[')).any(|line| line.starts_with(key));
            let listen = match (has("listen"), has("tls")) {
                (true, _) => "",
                (false, true) => "\nlisten_tls = '$ADDR'",
                (false, false) => "\nlisten = '$ADDR'",
            };
            format!("{config}[[site]]{listen}{site}")
        })
    }
}
