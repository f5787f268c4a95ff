//! Checks that the unix sockets and the pid file can be created, without creating them.

use std::{
    fs::{self, FileType},
    io::ErrorKind,
    os::unix::fs::FileTypeExt,
    path::Path,
};

use conf::{Config, Diagnostic, ListenAddress, Origin};

use crate::safe_path;

/// Returns an error or warning for each path at which the master could not create its file.
pub fn paths(config: &Config) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let mut check = |setting: &str, path: &Path, origin: Origin, wanted: &str, fits: fn(&FileType) -> bool| {
        let message = |cause: &str| format!("{setting}: cannot make {}: {cause}", path.display());
        if let Some(cause) = safe_path::find_untrusted_link(path) {
            return diagnostics.push(config.error(origin, message(&cause)));
        }
        let is_missing = |dir| fs::metadata(dir).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        diagnostics.push(match fs::metadata(path) {
            Ok(found) if !fits(&found.file_type()) => {
                config.error(origin, message(&format!("a file that is not {wanted} is in the way")))
            }
            Err(error) if error.kind() == ErrorKind::NotADirectory => config.error(origin, message(&error.to_string())),
            Err(_) if path.parent().is_some_and(is_missing) => {
                let message = message("its directory does not exist");
                match path.starts_with("/run") || path.starts_with("/var/run") {
                    true => config
                        .warning(origin, message)
                        .hint("it must be made before the start, as by systemd's RuntimeDirectory"),
                    false => config.error(origin, message),
                }
            }
            _ => return,
        });
    };
    for listener in &config.listeners {
        if let ListenAddress::Unix(path) = &listener.address {
            check("listen", path, listener.origin, "a socket", FileType::is_socket);
        }
    }
    if let Some(file) = &config.server.control_socket {
        check("server.control_socket", &file.path, file.origin, "a socket", FileType::is_socket);
    }
    if let Some(file) = &config.server.pid_file {
        // A character device is allowed, for /dev/null.
        check("server.pid_file", &file.path, file.origin, "regular", |kind| kind.is_file() || kind.is_char_device());
    }
    diagnostics
}
