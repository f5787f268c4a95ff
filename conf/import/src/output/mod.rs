//! Prints the config and the report.

mod report;
mod toml;

pub use self::{report::report, toml::toml};
use crate::table::WIDTH;

/// Breaks prose into lines. The first starts with `first`, and the others with `indent`.
fn wrap(text: &str, first: &str, indent: &str) -> String {
    let (mut lines, mut line) = (String::new(), first.to_owned());
    for (index, word) in text.split_whitespace().enumerate() {
        if index > 0 && line.len() + word.len() >= WIDTH {
            lines += &(std::mem::replace(&mut line, indent.into()) + "\n");
        } else if index > 0 {
            line.push(' ');
        }
        line += word;
    }
    lines + &line + "\n"
}
