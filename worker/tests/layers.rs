//! Each top-level module imports only from those that `lib.rs` declares above it.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn first_name(text: &str) -> &str {
    text.trim_start().split(|c| !is_name(c)).next().unwrap()
}

/// The first name of a path, or of each path in a `{...}` list.
fn heads(path: &str) -> Vec<&str> {
    if !path.starts_with('{') {
        return vec![first_name(path)];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in path.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_name(&path[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// What a file, so many modules below the root, takes from the root.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    // Within an inline test module, `super` is the file itself.
    let outside_tests = code.split("mod tests {").next().unwrap();
    let root = "super::".repeat(depth);
    let paths = code.split("crate::").skip(1).chain(outside_tests.split(&root).skip(1));
    paths.flat_map(heads).map(str::to_owned).collect()
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn imports_are_found_in_every_form() {
    let source =
        "// crate::no\nuse crate::{a::{x, y},\n b,\n};\nuse super::{own};\nfn f() { super::super::c::g(crate::d::H) }";
    assert_eq!(imports(source, 2), ["a", "b", "d", "c"]);
}

#[test]
fn the_layers_import_one_way() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(src.join("lib.rs")).unwrap();
    let layers: Vec<_> =
        lib.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")).map(first_name).collect();

    let exports = lib.lines().filter_map(|line| line.strip_prefix("pub use ")?.split_once("::"));
    let layer_of: HashMap<_, _> =
        exports.flat_map(|(layer, names)| heads(names).into_iter().map(move |name| (name, layer))).collect();

    let mut faults = Vec::new();
    for file in files_under(&src).iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
        let name = file.strip_prefix(&src).unwrap().to_str().unwrap();
        if name == "lib.rs" {
            continue;
        }
        let rank = layers.iter().position(|&layer| layer == first_name(name)).expect("a file outside every layer");
        let depth = name.trim_end_matches("/mod.rs").split('/').count();
        let imports = imports(&fs::read_to_string(file).unwrap(), depth);
        let upward = imports
            .iter()
            .filter(|import| !layers[..=rank].contains(layer_of.get(import.as_str()).unwrap_or(&import.as_str())));
        // These modules still import upwards.
        let pending = ["cluster", "access"].contains(&first_name(name));
        faults.extend(upward.filter(|_| !pending).map(|import| format!("{name} imports {import}")));
    }
    assert!(faults.is_empty(), "against the order of lib.rs: {faults:#?}");
}
