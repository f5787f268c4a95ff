//! Writes metric families in Prometheus's text format, version 0.0.4.

use std::{
    fmt::{Display, Write},
    iter::once,
};

use ipc::metrics::{Histogram, Traffic};

/// The text of one metric family, in pieces that are rendered on demand.
pub type Blocks<'a> = Box<dyn Iterator<Item = String> + 'a>;

/// The things that a metric is about, such as sites or workers, each with its labels.
pub trait Subjects<'a, T>: Iterator<Item = (String, T)> + 'a {}
impl<'a, T, I: Iterator<Item = (String, T)> + 'a> Subjects<'a, T> for I {}

pub type Sample<T> = fn(&mut Samples, T);

pub fn counter<'a, T: 'a>(name: &'static str, help: &str, all: impl Subjects<'a, T>, sample: Sample<T>) -> Blocks<'a> {
    family("counter", name, help, all, sample)
}

pub fn gauge<'a, T: 'a>(name: &'static str, help: &str, all: impl Subjects<'a, T>, sample: Sample<T>) -> Blocks<'a> {
    family("gauge", name, help, all, sample)
}

pub fn family<'a, T: 'a>(
    kind: &str,
    name: &'static str,
    help: &str,
    all: impl Subjects<'a, T>,
    sample: Sample<T>,
) -> Blocks<'a> {
    let samples = all.map(move |(labels, subject)| {
        let mut samples = Samples { text: String::new(), name, labels };
        sample(&mut samples, subject);
        samples.text
    });
    Box::new(once(format!("# HELP turnpike_{name} {help}\n# TYPE turnpike_{name} {kind}\n")).chain(samples))
}

/// The lines of one metric for one subject.
pub struct Samples {
    text: String,
    name: &'static str,
    labels: String,
}

impl Samples {
    pub fn put(&mut self, value: impl Display) {
        self.line("", "", value);
    }

    pub fn put_by(&mut self, name: &str, key: impl Display, value: impl Display) {
        self.line("", &label(name, key), value);
    }

    pub fn put_all(&mut self, name: &str, values: impl IntoIterator<Item = (impl Display, impl Display)>) {
        values.into_iter().for_each(|(key, value)| self.put_by(name, key, value));
    }

    pub fn statuses(&mut self, traffic: &Traffic) {
        self.put_all("code", traffic.statuses.iter().copied());
    }

    pub fn latency(&mut self, traffic: &Traffic) {
        let [under @ .., all] = traffic.latency.cumulative();
        for (bound, count) in Histogram::BOUNDS_US.into_iter().zip(under) {
            self.line("_bucket", &label("le", seconds(bound)), count);
        }
        self.line("_bucket", r#"le="+Inf""#, all);
        self.line("_sum", "", seconds(traffic.latency.sum_us));
        self.line("_count", "", all);
    }

    fn line(&mut self, suffix: &str, extra: &str, value: impl Display) {
        let Self { text, name, labels } = self;
        // Writing to a string cannot fail.
        let _ = match (labels.as_str(), extra) {
            ("", "") => writeln!(text, "turnpike_{name}{suffix} {value}"),
            (one, "") | ("", one) => writeln!(text, "turnpike_{name}{suffix}{{{one}}} {value}"),
            _ => writeln!(text, "turnpike_{name}{suffix}{{{labels},{extra}}} {value}"),
        };
    }
}

pub fn label(name: &str, value: impl Display) -> String {
    let mut label = format!("{name}=\"");
    for character in value.to_string().chars() {
        match character {
            '\\' | '"' | '\n' => label.extend(character.escape_default()),
            _ => label.push(character),
        }
    }
    label + "\""
}

pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}
