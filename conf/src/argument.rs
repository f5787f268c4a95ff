//! Reads command-line arguments that are spelled like the values of a config.

use std::{path::Path, time::Duration};

use crate::{
    document::{Data, Value},
    model::Address,
    read::{Context, Node},
    report::Report,
    source::Origin,
};

/// Reads a backend's address. A relative socket path starts at the directory of `config_file`, as it does in that file.
pub fn address(text: &str, config_file: &Path) -> Result<Address, Report> {
    let context = Context::new(config_file.parent().unwrap_or(config_file))?;
    read(&context, "ADDRESS", &value(text), |node| Some(node.endpoint()?.address))
}

/// Reads the value of the option `name` as a duration.
pub fn duration(name: &str, text: &str) -> Result<Duration, Report> {
    read(&Context::new(Path::new("/"))?, name, &value(text), Node::duration)
}

fn value(text: &str) -> Value {
    Value { data: Data::Text(text.to_owned().into()), origin: Origin::default() }
}

fn read<'a, T>(
    context: &'a Context,
    name: &'a str,
    value: &'a Value,
    read: impl FnOnce(Node<'a>) -> Option<T>,
) -> Result<T, Report> {
    read(context.node(name, value)).ok_or_else(|| context.take_report())
}
