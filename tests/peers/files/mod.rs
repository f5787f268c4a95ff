//! Files on unusual disks, files for real clients, and media types.

mod clients;
mod freshness;
mod stalled_disk;
mod types;
