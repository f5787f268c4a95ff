//! nginx's `allow` and `deny`, of which the first that matches wins, as Turnpike's, where `deny` always wins.

use ipnet::IpNet;

use crate::{
    condition::{Condition, Test},
    findings::Problem,
    nginx::{Scope, units},
    table::{Item, Table},
};

#[derive(Debug, Default, PartialEq)]
pub struct AddressRules {
    /// The networks that some `allow` line admits. Those in `denied` are exceptions.
    allowed: Vec<IpNet>,
    denied: Vec<IpNet>,
    /// What a final line for `all` says.
    others: Option<bool>,
}

impl AddressRules {
    pub fn of(scope: &Scope) -> Result<Self, Problem> {
        let mut rules = Self::default();
        let lines = scope.nearest(&["allow", "deny"]).into_iter().flat_map(|level| level.block().children());
        for line in lines.filter(|line| matches!(&*line.name, "allow" | "deny") && line.arg(0) != "unix:") {
            if line.arg(0) == "all" {
                rules.others = Some(line.name == "allow");
                break;
            }
            let network = units::network(line.arg(0)).ok_or_else(|| Problem::guard(line, "this is not a network"))?;
            match line.name == "allow" {
                true => rules.allowed.push(network),
                false => rules.denied.extend(subtract(network, &rules.allowed)),
            }
        }
        Ok(rules)
    }

    pub fn refuses_all(&self) -> bool {
        self.others == Some(false) && self.admitted().is_empty()
    }

    /// Whether the rules say `allow all` and nothing else, which marks a deliberate exception.
    pub fn admits_all(&self) -> bool {
        self.others == Some(true) && self.denied.is_empty()
    }

    /// Returns the networks that an `allow` line admits. With `satisfy any`, they need no login.
    pub fn admitted(&self) -> Vec<IpNet> {
        let everyone =
            ["0.0.0.0/0", "::/0"].iter().filter_map(|all| all.parse().ok()).filter(|_| self.others == Some(true));
        self.allowed.iter().copied().chain(everyone).flat_map(|network| subtract(network, &self.denied)).collect()
    }

    /// Returns the condition for the clients that the rules refuse, if there are any.
    pub fn refused(&self) -> Option<Condition> {
        match self.others {
            Some(false) => Some(Condition::new(Test::Client(self.admitted())).is(false)),
            _ => (!self.denied.is_empty()).then(|| Condition::new(Test::Client(self.denied.clone()))),
        }
    }

    /// Adds the rules of a later location, which a request must pass too.
    pub fn and(mut self, other: Self) -> Self {
        if other.others == Some(false) {
            let narrower =
                |a: IpNet, b: IpNet| [(a, b), (b, a)].into_iter().find(|(outer, inner)| outer.contains(inner));
            let common =
                self.allowed.iter().flat_map(|&a| other.allowed.iter().filter_map(move |&b| Some(narrower(a, b)?.1)));
            self.allowed = if self.others == Some(false) && self.allowed != other.allowed {
                common.collect()
            } else {
                other.allowed
            };
            self.others = Some(false);
        }
        let added: Vec<_> = other.denied.into_iter().filter(|network| !self.denied.contains(network)).collect();
        self.denied.extend(added);
        self
    }

    pub fn write(&self, keys: &mut Table) {
        let is_closed = self.others == Some(false);
        if is_closed {
            keys.set("allow", Item::list(self.allowed.iter().map(units::network_text)));
        }
        let overlaps = |denied: &&IpNet| self.allowed.iter().any(|own| own.contains(*denied) || denied.contains(own));
        let denied: Vec<_> = self.denied.iter().filter(|denied| !is_closed || overlaps(denied)).collect();
        if !denied.is_empty() {
            keys.set("deny", Item::list(denied.into_iter().map(units::network_text)));
        }
    }
}

/// Returns the networks that cover `network` without the `holes`.
fn subtract(network: IpNet, holes: &[IpNet]) -> Vec<IpNet> {
    if holes.iter().any(|hole| hole.contains(&network)) {
        return Vec::new();
    }
    let inside: Vec<_> = holes.iter().copied().filter(|hole| network.contains(hole)).collect();
    match network.subnets(network.prefix_len() + 1) {
        Ok(halves) if !inside.is_empty() => halves.flat_map(|half| subtract(half, &inside)).collect(),
        _ => vec![network],
    }
}
