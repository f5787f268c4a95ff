//! The FastCGI variables that name a PHP script.

use std::{os::unix::ffi::OsStrExt, path::Path};

use conf::{CgiProtocol, Php, Route};

use super::Script;
use crate::{
    handler::cgi,
    message::{Fields, Request, RequestError},
    proto::cgi::Params,
};

/// Builds the variables. `root` is the directory as php-fpm sees it, `fields` are those that an upstream gets, and
/// `length` is that of the body.
pub fn params(
    route: &Route,
    php: &Php,
    root: &Path,
    script: &Script<'_>,
    request: &Request,
    fields: &Fields,
    length: Option<u64>,
) -> Result<Params, RequestError> {
    let (mut params, root) = (cgi::common_params(route, request, fields, length), root.as_os_str().as_bytes());
    let name = [cgi::stripped_prefix(route, request).unwrap_or_default(), &script.path].concat();
    params.set("DOCUMENT_ROOT", root);
    params.set("SCRIPT_FILENAME", [root.strip_suffix(b"/").unwrap_or(root), &script.path].concat());
    cgi::set_script(&mut params, &name, &script.path_info);
    cgi::with_own(CgiProtocol::FastCgi, params, &php.params, request)
}
