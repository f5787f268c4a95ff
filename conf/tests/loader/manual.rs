//! Checks that the schema, the loader and the manual agree.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::Dir;

const REFERENCE: &str = include_str!("../../../docs/reference.md");

fn top() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The README, the changelog and each page in `docs/`, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(top().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = manual.chain(["README.md", "CHANGELOG.md"].map(|name| top().join(name))).collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The configs in the manual. A fragment is completed to a config with one site.
pub fn examples() -> Vec<String> {
    let complete = |block: &str| match block {
        _ if block.contains("[[site]]") || block.contains("[[stream]]") => block.to_owned(),
        _ if block.starts_with("tls =") => {
            format!("[[site]]\nhosts = 'example.com'\n{block}[[site.route]]\nrespond = 200")
        }
        _ => format!("{block}[[site]]\n[[site.route]]\nrespond = 200"),
    };
    let pages = pages();
    let blocks = pages.iter().flat_map(|(_, page)| page.split("```toml\n").skip(1));
    blocks.map(|block| complete(block.split("```").next().unwrap())).collect()
}

/// Returns a page without its code blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// Returns the anchor that GitHub gives to a heading.
fn anchor(heading: &str) -> String {
    let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    text.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
}

/// Every key of the schema by its dotted path, with `NAME` for a key that the operator chooses. Settings are listed
/// under `defaults` alone.
fn keys() -> Vec<(String, Value)> {
    fn walk(root: &Value, schema: &Value, path: &str, found: &mut Vec<(String, Value)>) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let property = match property["$ref"].as_str() {
                Some(reference) if path == "defaults." => root.pointer(&reference[1..]).unwrap(),
                Some(_) => continue,
                None => property,
            };
            found.push((format!("{path}{name}"), property.clone()));
            // These two have the keys of a site's, which are listed there.
            if !["stream.listen", "stream.tls"].contains(&&*format!("{path}{name}")) {
                walk(root, property, &format!("{path}{name}."), found);
            }
        }
        if schema["additionalProperties"].is_object() {
            walk(root, &schema["additionalProperties"], &format!("{path}NAME."), found);
        }
        schema["anyOf"].as_array().into_iter().flatten().for_each(|choice| walk(root, choice, path, found));
    }
    let (root, mut found) = (serde_json::from_str(&turnpike_conf::schema()).unwrap(), Vec::new());
    walk(&root, &root, "", &mut found);
    found
}

#[test]
fn the_reference_lists_every_key_of_the_schema_with_its_default_and_meaning() {
    let mut listed = Vec::new();
    let mut section = String::new();
    for line in REFERENCE.lines() {
        if let Some(heading) = line.strip_prefix("## ") {
            section =
                heading.split('`').nth(1).map_or(String::new(), |table| format!("{}.", table.trim_matches(['[', ']'])));
        } else if let Some(row) = line.strip_prefix("| `") {
            listed.push(format!("| `{section}{row}"));
        }
    }
    let row = |(path, key): (String, Value)| {
        let default = key.get("default").map_or(String::new(), |default| format!("`{default}` "));
        format!("| `{path}` | {default}| {} |", key["description"].as_str().unwrap())
    };
    let rows: Vec<_> = keys().into_iter().map(row).collect();
    let missing: Vec<_> = rows.iter().filter(|row| !listed.contains(row)).collect();
    let stale: Vec<_> = listed.iter().filter(|row| !rows.contains(row)).collect();
    assert!(missing.is_empty() && stale.is_empty(), "missing: {missing:#?}\nstale: {stale:#?}");
}

#[test]
fn the_loader_reads_every_key_of_the_schema() {
    let dir = Dir::new();
    for (path, _) in keys() {
        let of_php =
            ["front_controller", "entry_points", "php_index", "php_params"].iter().any(|key| path.ends_with(key));
        let beside = match path.as_str() {
            "site.route.fallback" | "site.route.try_files" | "site.route.try_next" => "site.route.root = 'public'",
            "site.route.fastcgi_params" => "site.route.fastcgi = ':1'",
            "site.route.uwsgi_params" => "site.route.uwsgi = ':1'",
            _ if of_php => "site.route.php = ':1'\nsite.route.root = 'public'",
            _ => "",
        };
        // No key takes a list of lists, so a key that is read must be refused, and at its value.
        let errors = dir.errors(format!("{path} = [[]]\n{beside}"));
        let at_value = [4, 5].map(|gap| format!("main.toml:1:{}\n", path.len() + gap));
        let is_refused = at_value.iter().any(|place| errors.contains(place));
        assert!(is_refused && !errors.contains("unknown key"), "{path}: {errors}");
    }
}

#[test]
fn every_config_in_the_manual_loads_with_no_warning_but_of_a_missing_path() {
    let examples = examples();
    assert!(examples.len() >= 50);
    for example in examples {
        let loaded = Dir::new().try_load(example.replace("${STICKY_KEY}", "secret"));
        let (_, report) = loaded.unwrap_or_else(|report| panic!("{report}"));
        assert!(report.iter().all(|warning| warning.to_string().contains("is missing")), "{report}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string(top().join("README.md")).unwrap();
    for (path, page) in pages() {
        let name = path.strip_prefix(top()).unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("]({name})")), "the README does not list {name}");
        let page = prose(&page);
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let text = prose(&fs::read_to_string(&target).unwrap());
                text.lines().any(|line| line.starts_with('#') && anchor(line) == fragment)
            };
            assert!(target.exists() && (fragment.is_empty() || has_heading()), "{name} has the dead link {link}");
        }
    }
}
