//! Checks that the schema, the loader and the manual agree.

use serde_json::Value;

use crate::Dir;

const PAGES: [&str; 4] = [
    include_str!("../../../docs/streams.md"),
    include_str!("../../../docs/configuration.md"),
    include_str!("../../../docs/access.md"),
    include_str!("../../../docs/php.md"),
];
const REFERENCE: &str = include_str!("../../../docs/reference.md");

/// The configs in the manual.
pub fn examples() -> Vec<String> {
    let blocks = PAGES.iter().flat_map(|page| page.split("```toml\n").skip(1));
    blocks.map(|block| block.split("```").next().unwrap().to_owned()).collect()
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
fn every_config_in_the_manual_loads_without_a_warning() {
    let examples = examples();
    assert!(examples.len() >= 5);
    for example in examples {
        Dir::new().load(example);
    }
}
