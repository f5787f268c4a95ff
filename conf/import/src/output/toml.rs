//! Prints the config, with its comments.

use super::{report::advice, wrap};
use crate::{
    findings::Problem,
    site::{Document, Section},
    table::key,
};

pub fn toml(document: &Document) -> String {
    let mut blocks = vec![problems(&document.general_problems)];
    let named = [("server", &document.server), ("log", &document.log), ("defaults", &document.defaults)];
    blocks.extend(
        named.iter().filter(|(_, table)| !table.0.is_empty()).map(|(name, table)| format!("[{name}]\n{table}")),
    );
    for (kind, tables) in [("upstream", &document.upstreams), ("snippet", &document.snippets)] {
        blocks.extend(tables.iter().map(|(name, table)| format!("[{kind}.{}]\n{table}", key(name))));
    }
    for (name, routes) in &document.route_snippets {
        blocks.extend(routes.iter().map(|route| section(&format!("snippet.{name}.route"), route)));
    }
    for site in &document.sites {
        blocks.push(section(if site.is_stream { "stream" } else { "site" }, &site.own));
        blocks.extend(site.routes.iter().map(|route| section("site.route", route)));
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

fn section(name: &str, section: &Section) -> String {
    let comments: String = section.comments.iter().map(|text| format!("# {text}\n")).collect();
    format!("{comments}{}[[{name}]]\n{}", problems(&section.problems), section.keys)
}

fn problems(problems: &[Problem]) -> String {
    let comment = |it: &Problem| {
        format!("# NOT TRANSLATED: {}: {}\n{}", it.position, it.directive, wrap(&advice(it), "#   ", "#   "))
    };
    problems.iter().map(comment).collect()
}
