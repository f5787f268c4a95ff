//! Turns a finite automaton back into a regex, by state elimination (Brzozowski and McCluskey).

use std::{collections::BTreeMap, hash::Hash};

use foldhash::HashMap;

use super::{
    Pattern,
    automaton::{Automaton, START, samples},
    escape,
};

/// The most states of a graph, and the longest regex that is made of one.
const MAX_STATES: usize = 2000;
const MAX_LENGTH: usize = 1500;

/// A nondeterministic automaton. State 0 is the start.
pub struct Graph {
    classes: [u8; 256],
    /// Each state's edges, as a class of bytes and the next state.
    edges: Vec<Vec<(u8, usize)>>,
    accepts: Vec<bool>,
}

/// A regex as a list of alternatives, each of which is a sequence of atoms.
type Regex = Vec<Vec<String>>;

impl Graph {
    /// Visits all states that follow from `start`. The closures return `None` to give up.
    pub(super) fn explore<S: Clone + Eq + Hash>(
        classes: [u8; 256],
        start: S,
        next: impl Fn(&S, u8) -> Option<Vec<S>>,
        accepts: impl Fn(&S) -> Option<bool>,
    ) -> Option<Self> {
        let (mut graph, samples) = (Self { classes, edges: Vec::new(), accepts: Vec::new() }, samples(&classes));
        let (mut found, mut numbers) = (vec![start.clone()], HashMap::from_iter([(start, 0)]));
        while let Some(state) = found.get(graph.edges.len()).cloned() {
            let mut edges = Vec::new();
            for &byte in &samples {
                for other in next(&state, byte)? {
                    let number = *numbers.entry(other.clone()).or_insert_with(|| {
                        found.push(other);
                        found.len() - 1
                    });
                    edges.push((classes[usize::from(byte)], number));
                }
            }
            graph.edges.push(edges);
            graph.accepts.push(accepts(&state).filter(|_| found.len() <= MAX_STATES)?);
        }
        Some(graph)
    }

    pub fn of(automaton: &Automaton) -> Option<Self> {
        let next = |state: &_, byte| Some(vec![automaton.next(*state, byte)]);
        Self::explore(automaton.classes, START, next, |&state| Some(automaton.accepts(state)))
    }

    /// Returns a regex for the texts that the graph accepts, unless it would be too long.
    pub fn regex(&self) -> Option<Pattern> {
        let blocks = self.blocks();
        let (first, last) = (usize::MAX - 1, usize::MAX);
        let mut bytes = BTreeMap::<_, [bool; 256]>::new();
        let mut arcs = BTreeMap::from([((first, blocks[0]?), vec![Vec::new()])]);
        for (state, from) in blocks.iter().enumerate().filter_map(|(state, block)| Some((state, (*block)?))) {
            for (class, to) in self.edges[state].iter().filter_map(|&(class, next)| Some((class, blocks[next]?))) {
                let set = bytes.entry((from, to)).or_insert([false; 256]);
                set.iter_mut().zip(self.classes).for_each(|(has, own)| *has |= own == class);
            }
            if self.accepts[state] {
                arcs.insert((from, last), vec![Vec::new()]);
            }
        }
        arcs.extend(bytes.into_iter().map(|(ends, set)| (ends, vec![vec![class(&set)]])));
        while let Some(state) = cheapest(&arcs, first) {
            eliminate(&mut arcs, state)?;
        }
        let text = format!("^{}$", sequence(arcs.get(&(first, last))?).concat());
        let text = text.strip_suffix(".*$").filter(|rest| !rest.ends_with('\\')).unwrap_or(&text);
        Pattern::regex(text.strip_prefix("^.*").unwrap_or(text))
    }

    /// Gives the same number to the states that behave alike (bisimulation), and none to those that accept nothing.
    fn blocks(&self) -> Vec<Option<usize>> {
        let (mut is_live, mut has_grown) = (self.accepts.clone(), true);
        while std::mem::take(&mut has_grown) {
            for (state, edges) in self.edges.iter().enumerate().rev() {
                if !is_live[state] && edges.iter().any(|edge| is_live[edge.1]) {
                    (is_live[state], has_grown) = (true, true);
                }
            }
        }
        let mut blocks: Vec<_> = is_live.iter().map(|is_live| is_live.then_some(0)).collect();
        loop {
            let mut numbers = BTreeMap::new();
            let number = |(state, block): (usize, &Option<usize>)| {
                let mut edges: Vec<_> = self.edges[state].iter().filter_map(|it| Some((it.0, blocks[it.1]?))).collect();
                edges.sort_unstable();
                edges.dedup();
                let count = numbers.len();
                Some(*numbers.entry(((*block)?, self.accepts[state], edges)).or_insert(count))
            };
            let refined: Vec<_> = blocks.iter().enumerate().map(number).collect();
            if refined == blocks {
                return blocks;
            }
            blocks = refined;
        }
    }
}

/// Returns the state below `limit` whose removal copies the least text.
fn cheapest(arcs: &BTreeMap<(usize, usize), Regex>, limit: usize) -> Option<usize> {
    // The number and the length of the arcs into each state, and of those out of it.
    let mut sums = BTreeMap::<usize, [(usize, usize); 2]>::new();
    for (&(from, to), regex) in arcs.iter().filter(|((from, to), _)| from != to) {
        for (side, state) in [to, from].into_iter().enumerate().filter(|(_, state)| *state < limit) {
            let sum = &mut sums.entry(state).or_default()[side];
            *sum = (sum.0 + 1, sum.1 + length(regex) + 1);
        }
    }
    let copied = |[into, out]: [(usize, usize); 2]| into.1 * out.0.saturating_sub(1) + out.1 * into.0.saturating_sub(1);
    sums.into_iter().min_by_key(|&(_, sums)| copied(sums)).map(|(state, _)| state)
}

fn eliminate(arcs: &mut BTreeMap<(usize, usize), Regex>, state: usize) -> Option<()> {
    let repeated = arcs.remove(&(state, state)).map(|own| atom(&own));
    let touching = arcs.extract_if(.., |&(from, to), _| from == state || to == state);
    let (into, out): (Vec<_>, Vec<_>) = touching.partition(|((_, to), _)| *to == state);
    for ((from, _), before) in &into {
        let mut start = sequence(before);
        if let Some(repeated) = &repeated {
            let sign = if start.pop_if(|last| last == repeated).is_some() { '+' } else { '*' };
            start.push(format!("{repeated}{sign}"));
        }
        for ((_, to), after) in &out {
            let (arc, path) = (arcs.entry((*from, *to)).or_default(), [&start[..], &sequence(after)].concat());
            if !arc.contains(&path) {
                arc.push(path);
            }
            (length(arc) <= MAX_LENGTH).then_some(())?;
        }
    }
    Some(())
}

fn length(regex: &Regex) -> usize {
    regex.iter().flatten().map(String::len).sum()
}

/// Writes alternatives as one sequence, with their common start and end outside of the parentheses.
fn sequence(regex: &Regex) -> Vec<String> {
    let [first, others @ ..] = &regex[..] else { return Vec::new() };
    let start = (0..first.len()).take_while(|&at| others.iter().all(|other| other.get(at) == first.get(at))).count();
    let ends_alike = |back: &usize| others.iter().all(|other| other[start..].ends_with(&first[first.len() - back..]));
    let end = (1..=first.len() - start).take_while(ends_alike).count();
    let (empty, middles): (Regex, Regex) =
        regex.iter().map(|own| own[start..own.len() - end].to_vec()).partition(Vec::is_empty);
    let middle = (!middles.is_empty()).then(|| atom(&middles) + if empty.is_empty() { "" } else { "?" });
    first[..start].iter().cloned().chain(middle).chain(first[first.len() - end..].iter().cloned()).collect()
}

/// Writes alternatives so that a repetition may follow.
fn atom(regex: &Regex) -> String {
    match &regex[..] {
        [only]
            if let [one] = &only[..]
                && !one.ends_with(['*', '+', '?']) =>
        {
            one.clone()
        }
        _ => format!("(?:{})", regex.iter().map(|own| own.concat()).collect::<Vec<_>>().join("|")),
    }
}

fn class(set: &[bool; 256]) -> String {
    let is_negated = set.iter().filter(|has| **has).count() > 128;
    let members: Vec<_> = (0..=u8::MAX).filter(|&byte| set[usize::from(byte)] != is_negated).collect();
    let spell = |byte: u8| match byte {
        b'-' | b'[' | b']' | b'\\' | b'^' | b'&' | b'~' => format!("\\{}", char::from(byte)),
        _ if byte.is_ascii_graphic() && byte != b'\'' => char::from(byte).into(),
        _ => format!(r"\x{byte:02x}"),
    };
    let range = |run: &[u8]| match *run {
        [first, _, .., last] => format!("{}-{}", spell(first), spell(last)),
        _ => run.iter().copied().map(spell).collect(),
    };
    let inside: String = members.chunk_by(|a, b| a + 1 == *b).map(range).collect();
    match (is_negated, &members[..]) {
        (true, []) => ".".into(),
        (true, _) => format!("[^{inside}]"),
        (false, &[one]) if one.is_ascii_graphic() => escape(&char::from(one).to_string()),
        _ if inside == "0-9" => r"\d".into(),
        _ if inside == "0-9A-Z_a-z" => r"\w".into(),
        _ => format!("[{inside}]"),
    }
}
