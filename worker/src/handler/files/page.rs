//! Renders a directory listing, as HTML with no script or as JSON.

use std::{fmt::Write, ops::Range};

use jiff::Timestamp;
use percent_encoding::percent_encode;

use crate::{
    fs::{Directory, Item, Order, SortKey},
    message::{html::Escaped, template::COMPONENT},
};

const STYLE: &str = include_str!("listing.css");

/// The data from which a directory listing is rendered.
pub struct ListingPage<'a> {
    pub directory: &'a Directory,
    /// The directory's path in the client's URL.
    pub path: &'a [u8],
    pub order: Order,
    pub json: bool,
}

impl ListingPage<'_> {
    pub fn content_type(&self) -> &'static str {
        if self.json { "application/json" } else { "text/html; charset=utf-8" }
    }

    pub fn start(&self) -> String {
        if self.json {
            return "[".into();
        }
        let path = String::from_utf8_lossy(self.path);
        let columns = [(SortKey::Name, "Name"), (SortKey::Size, "Size"), (SortKey::Modified, "Modified")];
        let up = if path == "/" { "" } else { "<tr><td><a href=\"../\">../</a><td><td>\n" };
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n<title>Index of {}</title>\n\
             <style>\n{STYLE}</style>\n<h1>{}</h1>\n<table>\n<thead><tr>{}\n<tbody>\n{up}",
            Escaped(&path),
            breadcrumbs(&path),
            columns.map(|(key, title)| self.heading(key, title)).concat(),
        )
    }

    pub fn write_rows(&self, text: &mut String, rows: Range<usize>) {
        for row in rows {
            self.write_row(text, &self.directory.items[row], row == 0).expect("memory takes every write");
        }
    }

    pub fn end(&self) -> &'static str {
        if self.json { "\n]\n" } else { "</table>\n" }
    }

    fn heading(&self, key: SortKey, title: &str) -> String {
        let (state, next) = match (self.order.key == key, self.order.descending) {
            (true, false) => (" aria-sort=\"ascending\"", "desc"),
            (true, true) => (" aria-sort=\"descending\"", "asc"),
            (false, _) => ("", if key == SortKey::Name { "asc" } else { "desc" }),
        };
        format!("<th{state}><a href=\"?sort={}&amp;order={next}\">{title}</a>", title.to_ascii_lowercase())
    }

    fn write_row(&self, text: &mut String, item: &Item, is_first: bool) -> std::fmt::Result {
        let bytes = self.directory.name(item);
        let (name, url) = (String::from_utf8_lossy(bytes), percent_encode(bytes, COMPONENT));
        let (kind, slash) = if item.length.is_some() { ("file", "") } else { ("directory", "/") };
        let modified = Timestamp::from_second(item.modified).unwrap_or_default();
        if self.json {
            let (name, size) = (serde_json::Value::from(name), serde_json::Value::from(item.length));
            text.push_str(if is_first { "\n" } else { ",\n" });
            write!(
                text,
                r#"{{"name":{name},"url":"{url}{slash}","type":"{kind}","size":{size},"modified":"{modified}"}}"#
            )
        } else {
            let (name, size) =
                (Escaped(&name), item.length.map(|bytes| conf::size_text(bytes, " ")).unwrap_or_default());
            let modified = modified.strftime("%F <span>%R UTC</span>");
            writeln!(text, "<tr><td><a href=\"{url}{slash}\">{name}{slash}</a><td>{size}<td>{modified}")
        }
    }
}

/// Renders the path, with each parent directory as a link.
fn breadcrumbs(path: &str) -> String {
    let segments: Vec<_> = path.split_inclusive('/').collect();
    let link = |(index, segment): (usize, &&str)| match segments.len() - 1 - index {
        0 => Escaped(segment).to_string(),
        // Deeper paths would make the heading grow with the square of their depth.
        levels @ ..=32 => format!("<a href=\"{}\">{}</a>", "../".repeat(levels), Escaped(segment)),
        _ => Escaped(segment).to_string(),
    };
    segments.iter().enumerate().map(link).collect()
}
