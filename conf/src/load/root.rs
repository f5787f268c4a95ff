//! Loads `root` and `try_files`.

use std::{
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::Loader;
use crate::{
    keys,
    model::{DocumentRoot, HeaderMode, HeaderRule, HostDir, Placeholder, RootDir, Settings, Template, TemplatePart},
    read::{Node, TableReader, TemplateUse, first_placeholder},
};

/// The most entries in `root`, and in `try_files`. A request for a missing file costs their product in lookups.
const MAX_ENTRIES: usize = 16;

impl Loader {
    /// Reads a route's `root` and `try_files`. Returns `None` if it has no `root`, or after an error.
    pub(super) fn document_root(&mut self, route: TableReader, groups: usize) -> Option<DocumentRoot> {
        let dirs = short_list(route.get("root")?, |item| self.root_dir(item));
        let try_files =
            route.get("try_files").map_or(Some(Vec::new()), |node| short_list(node, |item| candidate(item, groups)));
        Some(DocumentRoot { dirs: dirs?.into_iter().collect(), try_files: try_files?, guarded_dirs: None })
    }

    fn root_dir(&mut self, node: Node) -> Option<RootDir> {
        let text = node.text()?;
        let split = text.to_ascii_lowercase().find(HostDir::PLACEHOLDER);
        let (before, after) = split.map_or((text, ""), |at| (&text[..at], &text[at + HostDir::PLACEHOLDER.len()..]));
        // A directory may really have braces in its name.
        if let Some(name) = first_placeholder(before).or_else(|| first_placeholder(after))
            && !node.path()?.is_dir()
        {
            let hint = "`root` takes `{host}` once, and no other placeholder; `try_files` takes them all";
            return node.reject(format!("`{{{name}}}` cannot stand here in `root`"), hint);
        }
        if split.is_none() {
            return self.fixed_dir(node).map(RootDir::Fixed);
        }
        if after.split('/').any(|name| name == "..") {
            return node.reject("`root` cannot have `..` after `{host}`", "");
        }
        // An `x` stands in for the host, so that the slashes next to it survive normalization.
        let mut before = node.check(node.context.resolve(&format!("{before}x")))?.into_os_string().into_vec();
        before.pop();
        let after: PathBuf = Path::new(&format!("x{after}")).components().collect();
        let dir = HostDir { before, after: after.into_os_string().into_vec().split_off(1) };
        if dir.before == b"/" && dir.after.is_empty() {
            node.warn(
                "a client can name any top directory as its host, such as `etc`",
                "write such as \"/srv/{host}\"",
            );
        }
        self.intern(node, dir.base().into());
        Some(RootDir::PerHost(dir.into()))
    }

    /// Reads the path of a directory that files are served from.
    pub(super) fn fixed_dir(&mut self, node: Node) -> Option<Arc<Path>> {
        Some(self.intern(node, node.path()?.into()))
    }

    /// Returns the shared copy of a directory's path. A missing directory is only a warning, because a deploy may
    /// create it later.
    fn intern(&mut self, node: Node, path: Arc<Path>) -> Arc<Path> {
        if let Some(known) = self.roots.get(&path) {
            return known.clone();
        }
        match fs::metadata(&path) {
            Ok(metadata) if metadata.is_dir() => {}
            Ok(_) => node.warn(
                format!("the root {} is not a directory", path.display()),
                "to serve one file, give its directory and name the file in `rewrite`",
            ),
            Err(error) => node.warn(
                format!("the root {} is missing: {error}", path.display()),
                match keys::nginx_variable(&path.to_string_lossy(), 0) {
                    Some(_) => "nginx's variables are plain text here; for the host, write {host}",
                    None => "relative paths start at the main config file's directory",
                },
            ),
        }
        self.roots.insert(path.clone());
        path
    }
}

/// Adds the headers that select a file to `Vary`, or a shared cache would give one client's file to another. A rule that
/// replaces `Vary` leaves that to the operator.
pub(super) fn vary_by_selectors(root: &DocumentRoot, settings: &mut Arc<Settings>) {
    let header = |selector: &Placeholder| match selector {
        Placeholder::Header(name) => Some(name.clone()),
        Placeholder::Cookie(_) => Some("Cookie".into()),
        _ => None,
    };
    let values: Vec<_> =
        root.selectors().filter_map(header).map(|name| Template { parts: vec![TemplatePart::Text(name)] }).collect();
    let replaces = |rule: &HeaderRule| {
        rule.name.eq_ignore_ascii_case("Vary")
            && rule.mode == HeaderMode::Set
            && rule.types.is_empty()
            && rule.when.is_none()
    };
    if !values.is_empty() && !settings.response_headers.iter().any(replaces) {
        let rule = HeaderRule {
            name: "Vary".into(),
            values,
            mode: HeaderMode::Add,
            types: Vec::new(),
            on_errors: true,
            when: None,
        };
        Arc::make_mut(settings).response_headers.push(rule);
    }
}

fn short_list<'a, T>(node: Node<'a>, read: impl FnMut(Node<'a>) -> Option<T>) -> Option<Vec<T>> {
    if node.items().count() > MAX_ENTRIES {
        return node.reject(format!("`{}` may have {MAX_ENTRIES} entries at most", node.key), "");
    }
    node.non_empty_list(read)
}

/// Reads one entry of `try_files`.
fn candidate(node: Node, groups: usize) -> Option<Template> {
    let text = node.non_empty_line()?;
    if let Some(hint) = nginx_hint(text) {
        return node.reject(format!("`{text}` is not a path under `root`"), hint);
    }
    if text.split('/').any(|name| matches!(name, "." | "..")) {
        return node.reject("`try_files` cannot have `.` or `..` as a segment", "`root` may list several directories");
    }
    let template = node.template(TemplateUse::Value, groups)?;
    if template.parts.contains(&TemplatePart::Request(Placeholder::Uri)) {
        return node.reject("`{uri}` includes the query, so it names no file", "write {path}");
    }
    Some(template)
}

/// Recognises the forms that only nginx's `try_files` has.
fn nginx_hint(text: &str) -> Option<&'static str> {
    if text.contains("$uri") {
        Some(r#"write a list, with {path} for $uri: ["{path}", "{path}.html"]"#)
    } else if text.contains(" {path}") || text.contains(" /") {
        Some(r#"write a list: ["{path}", "{path}.html"]"#)
    } else if text.strip_prefix('=').is_some_and(|status| status.parse::<u16>().is_ok()) {
        Some("leave it out: if no candidate exists, the response is 404")
    } else if text.starts_with('@') {
        Some("give the route a `proxy`, which gets the request if no candidate exists")
    } else if text.contains('?') {
        Some("leave out the query: a script gets the request's own, and `rewrite` can change that")
    } else {
        None
    }
}
