//! Makes one route, with a list in its matcher, of routes that do the same.

use super::{Draft, guards::is_guarded, remainder};
use crate::{
    condition::{Facts, Subject},
    matchers,
    pattern::{self, Form, Pattern},
    route::Rule,
    site::{Section, placeholders::Captures},
    table::{Item, Key, Table},
};

/// How many rules lie at most between two that are brought together.
const MAX_DISTANCE: usize = 24;
const PATH_MATCHERS: [&str; 4] = ["path", "prefix", "ext", "regex"];

/// Moves the rules that can share a route next to each other. A rule passes only those with which it shares no request,
/// so each request still meets the same rules in the same order.
pub(super) fn gather(rules: &mut [Rule]) {
    let (mut start, mut remaining) = (0, Facts::new());
    while let Some(first) = rules.get(start) {
        let end = start + 1 + rules[start + 1..].iter().take_while(|rule| can_share(first, rule)).count();
        let next = (end..rules.len()).take(MAX_DISTANCE).find(|&next| can_share(first, &rules[next]));
        let can_pass = |rule: &Rule, next: usize| {
            let own = remaining.with(&rule.conditions);
            rules[end..next].iter().all(|other| !own.allows(&other.conditions))
        };
        match next {
            Some(next) if can_pass(&rules[next], next) => rules[end..=next].rotate_right(1),
            Some(next) if rules[start..end].iter().all(|rule| can_pass(rule, next)) => {
                rules[start..next].rotate_left(end - start);
            }
            _ => {
                remaining = rules[start..end].iter().fold(remaining, remainder);
                start = end;
            }
        }
    }
}

/// Whether two rules have the same route, and differ only in one pattern for the path.
fn can_share(a: &Rule, b: &Rule) -> bool {
    fn own_pattern<'r>(rule: &'r Rule, other: &Rule) -> Option<&'r Pattern> {
        let mut own = rule.conditions.iter().filter(|condition| !other.conditions.contains(condition));
        own.next().filter(|only| only.holds && own.next().is_none())?.pattern_for(&Subject::Path)
    }
    if a.route != b.route {
        return false;
    }
    let is_exact = |pattern: &Pattern| matches!(pattern.form(), Form::Exact(_));
    let is_listable = |(own, other)| is_exact(own) == is_exact(other) || is_fixed(&a.route.keys);
    own_pattern(a, b).zip(own_pattern(b, a)).is_some_and(is_listable) && Captures::of(&a.route.keys).is_empty()
}

/// Whether a route responds by itself. For any other, the kind of matcher decides how far guards reach into it.
fn is_fixed(keys: &Table) -> bool {
    keys.has("respond") || keys.has("redirect")
}

/// Joins each route with the one before it, if they differ only in one matcher.
pub(super) fn join(drafts: &mut Vec<Draft>) {
    // A guard after a route with `try_next` keeps its matchers, which show that it is meant for the missing files.
    let mut follows_try_next = false;
    drafts.dedup_by(|later, earlier| {
        let is_kept = follows_try_next && is_guarded(&earlier.section.keys);
        let is_absorbed = !is_kept && absorb(&mut earlier.section, &later.section);
        match is_absorbed {
            true => earlier.rules.append(&mut later.rules),
            false => follows_try_next = earlier.section.keys.has("try_next"),
        }
        is_absorbed
    });
}

fn absorb(earlier: &mut Section, later: &Section) -> bool {
    let Some((own, other)) =
        sole_difference(&earlier.keys, &later.keys).zip(sole_difference(&later.keys, &earlier.keys))
    else {
        return false;
    };
    let takes_list = |(key, item): &(Key, Item)| {
        matchers::KEYS.contains(&key.0)
            && !matches!(key.0, "not" | "not_client" | "exists")
            && item.field("all").is_none()
    };
    let strips = own.0.0 == "prefix" && earlier.keys.has("strip_prefix");
    if !takes_list(&own) || !takes_list(&other) || strips || earlier.problems != later.problems {
        return false;
    }
    let keys = &mut earlier.keys;
    if own.0 == other.0 {
        keys.0.insert(own.0, Item::List([own.1.items(), other.1.items()].concat()));
    } else {
        let is_only_path_matcher = |key: &Key| keys.only(&PATH_MATCHERS).0.len() == 1 && PATH_MATCHERS.contains(&key.0);
        if !is_fixed(keys) || !is_only_path_matcher(&own.0) || !is_only_path_matcher(&other.0) {
            return false;
        }
        keys.remove(own.0.0);
        keys.set("regex", Item::List([regexes(own), regexes(other)].concat()));
    }
    earlier.sends_files |= later.sends_files;
    earlier.comments.extend(later.comments.iter().cloned());
    true
}

/// Returns the one entry of `own` that `other` lacks, if there is just one.
fn sole_difference(own: &Table, other: &Table) -> Option<(Key, Item)> {
    let mut differing = own.0.iter().filter(|(key, item)| other.0.get(key) != Some(item));
    differing.next().filter(|_| differing.next().is_none()).map(|(key, item)| (key.clone(), item.clone()))
}

/// Writes a matcher for the path as entries of `regex`.
fn regexes((key, item): (Key, Item)) -> Vec<Item> {
    let texts = item.items().iter().filter_map(Item::text).map(|text| pattern::escape(text.trim_start_matches('/')));
    let any = match &texts.collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        several => format!("({})", several.join("|")),
    };
    match key.0 {
        "path" => vec![Item::Regex(format!("^/{any}$"))],
        "prefix" => vec![Item::Regex(format!("^/{any}(/|$)"))],
        "ext" => vec![Item::Regex(format!(r"(?i)\.{any}$"))],
        _ => item.items().into(),
    }
}
