//! The certificate helper: a process that obtains and renews certificates, and keeps them in `server.state_dir`.
