//! The report: what needs the operator, what differs on purpose, and what became of the directives.

use std::collections::BTreeSet;

use super::wrap;
use crate::{
    findings::Problem,
    nginx::{Support, support},
    site::{Document, directives},
    syntax::Directive,
};

/// Returns what to do about a problem, in whole sentences.
pub(super) fn advice(problem: &Problem) -> String {
    let mut chars = problem.advice.chars();
    let advice: String = chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect();
    let closed = " Until you decide, its routes refuse all requests, by `allow = []` or `respond = 403`.";
    format!("{advice}.{}", if problem.is_guard { closed } else { "" })
}

pub fn report(document: &Document, main: &Directive) -> String {
    let (problems, mut text) = (document.problems(), String::new());
    if !document.notes.is_empty() {
        text += "These things differ from nginx on purpose:\n";
        document.notes.iter().for_each(|note| text += &wrap(note, "  - ", "    "));
        text += "\n";
    }
    let failed: BTreeSet<_> = problems.iter().map(|problem| (&problem.position, problem.directive.clone())).collect();
    let all = directives(main).into_iter().filter(|it| !failed.contains(&(&it.position, it.to_string())));
    let (needless, translated): (Vec<_>, Vec<_>) = all.partition(|directive| support(directive) == Support::Needless);
    if !needless.is_empty() {
        let names: BTreeSet<_> =
            needless.iter().map(|directive| directive.name.replace(char::is_control, "?")).collect();
        text += &wrap(&format!("{}\n", Vec::from_iter(names).join(", ")), "Needless in Turnpike: ", "    ");
        text += "\n";
    }
    for problem in &problems {
        text += &format!("{}: not translated: {}\n", problem.position, problem.directive);
        text += &(wrap(&advice(problem), "    ", "    ") + "\n");
    }
    text + &format!(
        "Directives: {} translated, {} needless, {} not translated.\n",
        translated.len(),
        needless.len(),
        failed.len()
    )
}
