//! Carries the comments on a server's locations over to its routes.

use crate::{condition::Facts, route::Rule, site::comments, syntax::Directive, trace::Server};

/// The locations that have a comment, each with the facts of its first rule. A named location has no rule.
pub(super) struct Commented<'a>(Vec<(&'a Directive, Option<Facts>)>);

impl<'a> Commented<'a> {
    /// Takes the rules before any is dropped.
    pub fn new(server: &Server<'a>, rules: &[Rule<'a>]) -> Self {
        let locations = server.scope.block().descendants().into_iter().filter(|block| block.name == "location");
        let facts = |location| rules.iter().find(|rule| is_of(rule, location)).map(|rule| rule.facts.clone());
        Self(locations.filter(|it| !texts(it).is_empty()).map(|location| (location, facts(location))).collect())
    }

    /// Returns the comments for each of the rules that are left. A location's go to its first rule, or else to the
    /// first that takes its requests or jumps to it.
    pub fn place(self, rules: &[Rule]) -> Vec<Vec<String>> {
        let mut placed = vec![Vec::new(); rules.len()];
        for (location, facts) in self.0 {
            let jumps_here = |block: &Directive| block.descendants().iter().any(|line| line.has_arg(location.arg(0)));
            let is_heir = |rule: &Rule| match &facts {
                Some(facts) => facts.allows(&rule.conditions),
                None => location.arg(0).starts_with('@') && rule.location.is_some_and(jumps_here),
            };
            let own = rules.iter().position(|rule| is_of(rule, location));
            if let Some(index) = own.or_else(|| rules.iter().position(is_heir)) {
                placed[index].extend(texts(location));
            }
        }
        placed
    }
}

fn is_of(rule: &Rule, location: &Directive) -> bool {
    rule.location.is_some_and(|own| std::ptr::eq(own, location))
}

/// Returns a location's comments. One with look-around is quoted too, since its matchers look nothing like it.
fn texts(location: &Directive) -> Vec<String> {
    let has_look_around = location.args.iter().any(|arg| ["(?!", "(?=", "(?<!"].iter().any(|it| arg.contains(it)));
    let quote = has_look_around.then(|| format!("In nginx: {location}").replace(char::is_control, " "));
    // A location is often described by a comment on the first line inside it.
    let first = location
        .children()
        .first()
        .filter(|first| first.name != "location" && first.position.file == location.position.file);
    let own = Some(comments(location)).filter(|own| !own.is_empty()).or_else(|| first.map(comments));
    own.into_iter().flatten().chain(quote).collect()
}
