//! Prints the config, with its comments.

use super::{report::advice, wrap};
use crate::{
    findings::Problem,
    site::{Document, Section, Site},
    table::{Table, key},
};

/// The keys that say which requests reach a site.
const SELECTORS: [&str; 6] = ["hosts", "default", "listen", "listen_tls", "tls", "https_redirect"];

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
        blocks.push(head(site));
        blocks.extend(site.routes.iter().map(|route| section("site.route", route)));
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

/// Prints a site without its routes. The comments on its own action stand after the keys that select the site.
fn head(site: &Site) -> String {
    let name = if site.is_stream { "stream" } else { "site" };
    let (mut own, mut rest) = (site.own.clone(), Table::default());
    rest.0.extend(own.keys.0.extract_if(.., |key, _| !site.action_comments.is_empty() && !SELECTORS.contains(&key.0)));
    format!("{}{}{rest}", section(name, &own), comments(&site.action_comments))
}

fn section(name: &str, section: &Section) -> String {
    format!("{}{}[[{name}]]\n{}", comments(&section.comments), problems(&section.problems), section.keys)
}

fn comments(texts: &[String]) -> String {
    texts.iter().map(|text| format!("# {text}\n")).collect()
}

fn problems(problems: &[Problem]) -> String {
    let comment = |it: &Problem| {
        format!("# NOT TRANSLATED: {}: {}\n{}", it.position, it.directive, wrap(&advice(it), "#   ", "#   "))
    };
    problems.iter().map(comment).collect()
}
