//! Files on a disk that hangs, and files for real clients.

mod clients;
mod stalled_disk;
