//! The JSON Schema of the config, for editors.

use serde_json::{Map, Value, json};

use super::{Key, MAIN, SETTINGS, SNIPPET, Shape, Table};
use crate::document::Data;

/// Returns the JSON Schema of a main or included config file. It uses draft 7, which TOML editors support.
pub fn schema() -> String {
    let mut schema = table(&MAIN);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("Turnpike configuration");
    schema["definitions"] = json!({
        "variable": { "type": "string", "pattern": r"\$\{", "description": "An environment variable" },
    });
    for key in SETTINGS.keys.iter().chain(SNIPPET.shared_keys()) {
        schema["definitions"][key.name] = property(key);
    }
    format!("{schema:#}")
}

fn table(table: &'static Table) -> Value {
    let properties = table.all_keys().map(|key| {
        let is_setting = SETTINGS.key(key.name).is_some_and(|setting| std::ptr::eq(setting, key));
        let is_shared = is_setting || table.shared_keys().any(|shared| std::ptr::eq(shared, key));
        (key.name.into(), if is_shared { definition(key.name) } else { property(key) })
    });
    json!({ "type": "object", "properties": properties.collect::<Map<_, _>>(), "additionalProperties": false })
}

fn definition(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

fn property(key: &Key) -> Value {
    let mut property = shape(key.shape);
    property["description"] = json!(key.description);
    if let Some(default) = key.typed_default() {
        property["default"] = default;
    }
    property
}

fn shape(of: Shape) -> Value {
    let any_of = |shapes: Vec<Value>| json!({ "anyOf": shapes });
    let or_variable = |shape| any_of(vec![shape, definition("variable")]);
    match of {
        Shape::Flag => or_variable(json!({ "type": "boolean" })),
        Shape::Integer => or_variable(json!({ "type": "integer", "minimum": 0 })),
        Shape::Size => json!({ "type": ["integer", "string"], "examples": ["64KiB", "10MiB", "1GiB"] }),
        Shape::Duration => json!({ "type": "string", "examples": ["500ms", "30s", "1h"] }),
        Shape::Text => json!({ "type": "string" }),
        Shape::Choice(words) => or_variable(json!({ "enum": words })),
        Shape::List(item) => any_of(vec![json!({ "type": "array", "items": shape(*item) }), shape(*item)]),
        Shape::Map(value) => json!({ "type": "object", "additionalProperties": shape(*value) }),
        Shape::Table(fields) => table(fields),
        Shape::Either(shapes) => any_of(shapes.iter().copied().map(shape).collect()),
        Shape::OrFalse(inner) => any_of(vec![shape(*inner), json!({ "const": false }), definition("variable")]),
    }
}

impl Key {
    /// Returns the default as a typed value. JSON and TOML spell these types alike.
    pub fn typed_default(&self) -> Option<Value> {
        let Some(Data::Text(text)) = &self.default else { return None };
        let is_word = matches!(self.shape, Shape::Choice(_));
        Some(text.parse().ok().filter(|_| !is_word).unwrap_or_else(|| json!(text)))
    }
}
