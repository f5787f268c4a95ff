//! Applies the rules of `request_headers` and `response_headers`.

use conf::{HeaderMode, HeaderRule};

use crate::{
    message::{Field, Fields, Name, Request, Response, Status, matcher, template},
    mime,
};

/// Applies the rules in turn. A rule that replaces its field also removes the other spellings of its name.
#[inline]
pub fn apply(rules: &[HeaderRule], request: &Request, fields: &mut Fields) {
    if !rules.is_empty() {
        apply_where(rules, |_| true, request, fields);
    }
}

/// Applies the rules that hold for a response's status. A 304 needs care, since it overwrites the client's stored fields.
#[inline(always)]
pub fn apply_to_response(rules: &[HeaderRule], request: &Request, response: &mut Response) {
    let Response { status, fields, .. } = response;
    match *status {
        _ if rules.is_empty() => {}
        Status::NOT_MODIFIED if has_typed_rules(rules) => apply_to_not_modified(rules, request, fields),
        status => apply_where(rules, |rule| rule.on_errors || status < Status::BAD_REQUEST, request, fields),
    }
}

pub fn has_typed_rules(rules: &[HeaderRule]) -> bool {
    rules.iter().any(|rule| !rule.types.is_empty())
}

/// An app's 304 rarely tells the type. The fields that depend on it are then left out, so the stored ones stay.
#[cold]
fn apply_to_not_modified(rules: &[HeaderRule], request: &Request, fields: &mut Fields) {
    if fields.has(Name::ContentType) {
        apply(rules, request, fields);
        return fields.remove(Name::ContentType);
    }
    let typed = || rules.iter().filter(|rule| !rule.types.is_empty());
    fields.retain(|field| !typed().any(|rule| rule.mode == HeaderMode::Set && field.is_like(&rule.name)));
    let is_certain = |rule: &HeaderRule| !typed().any(|other| other.name.eq_ignore_ascii_case(&rule.name));
    apply_where(rules, is_certain, request, fields);
}

/// Applies the rules that pass `test`, and that no `when` leaves out.
fn apply_where(rules: &[HeaderRule], test: impl Fn(&HeaderRule) -> bool, request: &Request, fields: &mut Fields) {
    match rules.iter().any(|rule| rule.when.is_some()) {
        true => apply_each(chosen(rules, request).iter().copied().filter(|rule| test(rule)), request, fields),
        false => apply_each(rules.iter().filter(|rule| test(rule)), request, fields),
    }
}

/// Returns the rules without a `when`, and for each name the first whose `when` holds. A name's rules are adjacent.
fn chosen<'a>(rules: &'a [HeaderRule], request: &Request) -> Vec<&'a HeaderRule> {
    let (method, path) = (request.method.as_str(), request.uri.decoded());
    let mut decided = "";
    let is_chosen = |rule: &&'a HeaderRule| {
        let Some(when) = &rule.when else { return true };
        let holds = decided != rule.name && when.iter().all(|each| matcher::holds(each, request, method, path));
        if holds {
            decided = &rule.name;
        }
        holds
    };
    rules.iter().filter(is_chosen).collect()
}

fn apply_each<'a>(rules: impl Iterator<Item = &'a HeaderRule> + Clone, request: &Request, fields: &mut Fields) {
    // Most rules replace whatever the type, and one pass removes the old lines for all of them.
    let always_replaces = |rule: &HeaderRule| rule.mode == HeaderMode::Set && rule.types.is_empty();
    fields.retain(|field| !rules.clone().any(|rule| always_replaces(rule) && field.is_like(&rule.name)));
    for rule in rules {
        match rule.mode {
            _ if !rule.types.is_empty() && !has_type(fields, &rule.types) => continue,
            HeaderMode::Default if fields.named(&rule.name).next().is_some() => continue,
            HeaderMode::Set if always_replaces(rule) => {}
            HeaderMode::Set | HeaderMode::Default => fields.retain(|field| !field.is_like(&rule.name)),
            HeaderMode::Add => {}
        }
        add_lines(rule, request, fields);
    }
}

fn has_type(fields: &Fields, types: &[String]) -> bool {
    let own = mime::essence(fields.get(Name::ContentType).unwrap_or_default());
    types.iter().any(|wanted| {
        let own = if wanted.ends_with('/') { own.get(..wanted.len()).unwrap_or_default() } else { own };
        own.eq_ignore_ascii_case(wanted.as_bytes())
    })
}

/// Adds to `Vary` those of the comma-separated `names` that it lacks. It stays one line, as some caches read no more.
pub fn add_vary(fields: &mut Fields, names: &[u8]) {
    for name in names.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|name| !name.is_empty()) {
        if name == b"*" || !fields.has(Name::Vary) {
            fields.set(Name::Vary, name);
        } else if !fields.lists(Name::Vary, name) && !fields.lists(Name::Vary, "*") {
            let names = fields.list(Name::Vary).chain([name]).collect::<Vec<_>>().join(&b", "[..]);
            fields.set(Name::Vary, names);
        }
    }
}

/// Adds a rule's lines. A value that expands to nothing adds no line.
fn add_lines(rule: &HeaderRule, request: &Request, fields: &mut Fields) {
    for value in &rule.values {
        let value = template::text(value, request);
        match Field::new(rule.name.as_bytes(), value.trim_ascii()) {
            Field { value: [], .. } => {}
            Field { known: Name::Vary, value, .. } => add_vary(fields, value),
            field => fields.push_field(field),
        }
    }
}
