//! Parses the manual's table of differences, and formats a difference as that table does.

use std::{collections::BTreeSet, fmt};

use super::{Case, Outcome, Protocol};

const HEADING: &str = "| case | HTTP | nginx | Turnpike | why |";

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    case: String,
    protocol: String,
    nginx: String,
    turnpike: String,
}

impl Difference {
    /// Describes the statuses if they differ, and otherwise the parts that only one side has.
    pub fn between(case: Case, protocol: Protocol, nginx: &Outcome, turnpike: &Outcome) -> Option<Self> {
        let describe = |this: &Outcome, other: &Outcome| {
            let own: Vec<_> = this.parts.iter().filter(|part| !other.parts.contains(part)).cloned().collect();
            match this.status == other.status {
                false => this.status.clone(),
                true if own.is_empty() => "-".into(),
                true => own.join(", "),
            }
        };
        (nginx != turnpike).then(|| Self {
            case: case.to_string(),
            protocol: (protocol as usize + 1).to_string(),
            nginx: describe(nginx, turnpike),
            turnpike: describe(turnpike, nginx),
        })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} | {} | {} | {} |", self.case, self.protocol, self.nginx, self.turnpike)
    }
}

/// Parses the table. A row yields one difference for each of its cases and protocols.
pub fn read(manual: &str) -> BTreeSet<Difference> {
    let rows = manual.lines().skip_while(|line| *line != HEADING).skip(2).take_while(|line| line.starts_with('|'));
    let mut listed = BTreeSet::new();
    for row in rows {
        let cells: Vec<_> = row.trim_matches('|').split(" | ").map(str::trim).collect();
        let [cases, protocols, nginx, turnpike, why] = cells[..] else { panic!("not five cells: {row}") };
        assert!(!why.is_empty(), "no reason: {row}");
        for (case, protocol) in cases.split("<br>").flat_map(|case| protocols.split(", ").map(move |it| (case, it))) {
            let [case, protocol, nginx, turnpike] = [case, protocol, nginx, turnpike].map(String::from);
            assert!(listed.insert(Difference { case, protocol, nginx, turnpike }), "a case stands twice: {row}");
        }
    }
    listed
}
