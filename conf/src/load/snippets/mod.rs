//! `[snippet.NAME]` and `use`: finds the snippets that a table uses. `expand` then copies them into it, and
//! `action` copies a site's own action into its routes.
//!
//! This happens on the value tree, so the rest of the loader sees a site as if it had been written out in full.

mod action;
mod expand;
mod routes;

use std::cell::Cell;

use foldhash::HashMap;

use crate::{
    keys,
    read::{Node, TableReader},
    source::Origin,
};

/// How deep snippets may use each other.
const MAX_DEPTH: usize = 16;
/// The most values that may be copied out of snippets and sites' actions. A small file could otherwise take hours to load.
const MAX_COPIED: usize = 8_000_000;
/// The most snippets that one table may use, directly or through others.
const MAX_USED: usize = 256;

struct Snippet<'a> {
    name: &'a str,
    fields: TableReader<'a>,
    /// Whether an error in the snippet has been reported, so that its users need not report one.
    is_broken: Cell<bool>,
}

/// A snippet, and the position of the `use` in the site or route that has led to it.
type Use<'s, 'a> = (&'s Snippet<'a>, Origin);

/// The snippets of all files.
pub(super) struct Snippets<'a> {
    by_name: HashMap<&'a str, Snippet<'a>>,
    /// Whether a file could not be read, so that a snippet may only seem to be missing.
    incomplete: bool,
    /// How many values have been copied.
    copied: Cell<usize>,
}

impl<'a> Snippets<'a> {
    /// Reads the snippets, and checks their keys and their uses of each other. Values are checked where they are used.
    pub fn read(files: &[TableReader<'a>], incomplete: bool) -> Self {
        let (mut by_name, mut names) = (HashMap::<_, Snippet>::default(), Vec::new());
        for node in files.iter().filter_map(|file| file.get("snippet")?.entries()).flatten() {
            if let Some(first) = by_name.get(node.key) {
                let hint = format!("the other is at {}", node.context.sources.locate(first.fields.node.key_origin));
                node.at_key().error(format!("there are two snippets named `{}`", node.key), hint);
                continue;
            }
            let fields = node.fields(&keys::SNIPPET);
            by_name.insert(node.key, Snippet { name: node.key, fields, is_broken: Cell::new(!fields.all_keys_known) });
            names.push(node.key);
        }
        let snippets = Self { by_name, incomplete, copied: Cell::new(0) };
        for snippet in names.into_iter().map(|name| &snippets.by_name[name]) {
            snippets.visit(snippet, Origin::default(), &mut Vec::new(), &mut Vec::new());
            for route in snippet.fields.get("route").into_iter().flat_map(Node::items) {
                route.fields(&keys::ROUTE).get("use").and_then(|names| snippets.used_by(names));
            }
        }
        snippets
    }

    /// Returns the snippets that a `use` names, each once, and each after those that it uses itself.
    fn used_by(&self, names: Node) -> Option<Vec<Use<'_, 'a>>> {
        let mut used = Vec::new();
        names.list(|name| self.visit(self.find(name)?, name.origin, &mut Vec::new(), &mut used))?;
        Some(used)
    }

    /// Adds `snippet` to `used` in depth-first post-order. `path` holds the snippets that have led to it.
    fn visit<'s>(
        &'s self,
        snippet: &'s Snippet<'a>,
        used_at: Origin,
        path: &mut Vec<&'s Snippet<'a>>,
        used: &mut Vec<Use<'s, 'a>>,
    ) -> Option<()> {
        if snippet.is_broken.get() {
            return None;
        }
        if used.iter().any(|(known, _)| known.name == snippet.name) {
            return Some(());
        }
        path.push(snippet);
        let mut names = snippet.fields.get("use").into_iter().flat_map(Node::items);
        let visited = names.try_for_each(|name| {
            let next = self.find(name)?;
            check_nesting(name, next, path, used.len())?;
            self.visit(next, used_at, path, used)
        });
        path.pop();
        snippet.is_broken.set(visited.is_none());
        used.push((snippet, used_at));
        visited
    }

    fn find(&self, node: Node) -> Option<&Snippet<'a>> {
        let name = node.non_empty_line()?;
        self.by_name.get(name).or_else(|| {
            let hint = keys::did_you_mean(name, self.by_name.keys().copied());
            let hint = hint.unwrap_or_else(|| format!("define it as [snippet.{name}]"));
            if self.incomplete { None } else { node.reject(format!("there is no snippet named `{name}`"), hint) }
        })
    }
}

/// Reports a cycle, or a limit that the step from the end of `path` to `next` would pass.
fn check_nesting(name: Node, next: &Snippet, path: &[&Snippet], used: usize) -> Option<()> {
    let chain = |from: usize| path[from..].iter().map(|it| it.name).chain([next.name]).collect::<Vec<_>>().join(" -> ");
    let start_of = |snippet: &Snippet| {
        let place = name.context.sources.locate(snippet.fields.get("use").map_or(Origin::default(), |it| it.origin));
        format!("the chain starts at {place}")
    };
    if let Some(start) = path.iter().position(|snippet| snippet.name == next.name) {
        name.reject(format!("the snippet `{}` uses itself, in a cycle: {}", next.name, chain(start)), start_of(next))
    } else if path.len() == MAX_DEPTH {
        name.reject(format!("snippets may be nested {MAX_DEPTH} deep at most: {}", chain(0)), start_of(path[0]))
    } else if used >= MAX_USED {
        name.reject(format!("one table may use {MAX_USED} snippets at most"), start_of(path[0]))
    } else {
        Some(())
    }
}
