//! Completes a partial config to nginx's usual layout, and rejects what nginx would reject.

use super::directives::shape;
use crate::syntax::{Directive, Error};

/// The directives of the main context. Any other at the top level shows that the input is a part of a config.
const MAIN: &str = "http stream mail rtmp events user pid load_module daemon master_process env pcre_jit";
/// The directives that need a `server` around them.
const IN_SERVER: &str =
    "location listen server_name if return rewrite try_files alias proxy_pass fastcgi_pass uwsgi_pass";

/// Returns the main context as one block. A file of `server` or `location` blocks gets the blocks that it lacks.
pub fn normalize(top: Vec<Directive>) -> Result<Directive, Error> {
    let is_main = |each: &Directive| is_listed(MAIN, &each.name) || each.name.starts_with("worker_");
    let has_http = top.iter().any(|each| each.name == "http" || each.name == "stream" && top.len() == 1);
    let (mut main, mut rest): (Vec<_>, Vec<_>) = top.into_iter().partition(|each| has_http || is_main(each));
    let is_server = |each: &Directive| each.name == "server";
    if !rest.iter().any(is_server) && rest.iter().any(|each| is_listed(IN_SERVER, &each.name)) {
        let inner;
        (rest, inner) = rest.into_iter().partition(|each| is_listed("upstream map geo", &each.name));
        rest.push(Directive::implied("server", inner));
    }
    if rest.iter().any(is_server) {
        // Only in a `stream` does `proxy_pass` stand directly in a `server`.
        let is_stream = rest.iter().any(|each| is_server(each) && each.children_named("proxy_pass").count() > 0);
        main.push(Directive::implied(if is_stream { "stream" } else { "http" }, rest));
    } else {
        main.extend(rest);
    }
    let main = Directive::implied("main", main);
    validate(&main)?;
    Ok(main)
}

/// Checks the shape of the known directives. A forgotten `;` shows here, as a directive with too many arguments.
fn validate(parent: &Directive) -> Result<(), Error> {
    if parent.holds_data() {
        return Ok(());
    }
    for directive in parent.children() {
        let (name, fail) = (&*directive.name, |cause| Err(directive.position.error(format!("`{directive}` {cause}"))));
        let Some((args, has_block)) = shape(name) else { continue };
        let has_block = has_block && parent.name != "upstream";
        let is_misplaced = match &*parent.name {
            "main" => name == "server" || is_listed(IN_SERVER, name),
            "http" => is_listed(IN_SERVER, name),
            "if" | "limit_except" => directive.block.is_some(),
            "location" => is_listed("server listen server_name upstream map", name),
            _ => false,
        };
        match directive.args.len() {
            _ if is_misplaced => return fail(format!("cannot stand in the `{}` context", parent.name)),
            count if count > *args.end() || name == "server" && has_block && count > 0 => {
                return fail("has too many arguments; is a `;` missing?".into());
            }
            count if count < *args.start() => return fail("has too few arguments".into()),
            _ if has_block != directive.block.is_some() => {
                return fail(if has_block { "needs a block" } else { "takes no block; is a `;` missing?" }.into());
            }
            _ => validate(directive)?,
        }
    }
    Ok(())
}

fn is_listed(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

impl Directive {
    /// Whether the block's lines are the entries of a table, and not directives.
    pub fn holds_data(&self) -> bool {
        is_listed("map geo types charset_map split_clients", &self.name)
    }
}
