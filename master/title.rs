//! Sets the process title that `ps` shows.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    sync::Once,
};

use crate::sys;

/// Overwrites the process's arguments with `title`, truncated to fit. Does nothing without /proc, where no title is
/// visible anyway. `std::env::args` is invalid afterwards.
pub fn set(title: &str) {
    static RELOCATED: Once = Once::new();
    RELOCATED.call_once(sys::relocate_environment);

    let Some([start, arguments_end, _, environment_end]) = layout() else { return };
    let mut bytes = format!("turnpike: {title}").into_bytes();
    bytes.truncate((environment_end - start).saturating_sub(1) as usize);
    bytes.push(0);
    // When the arguments do not end in a NUL, the kernel shows them up to the first one (proc_pid_cmdline(5)).
    bytes.resize(bytes.len().max((arguments_end - start) as usize), b' ');
    _ = File::options().write(true).open("/proc/self/mem").and_then(|memory| memory.write_all_at(&bytes, start));
}

/// Returns the start and end addresses of the arguments and the environment: fields 48 to 51 in proc_pid_stat(5).
fn layout() -> Option<[u64; 4]> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let from_third = stat.rsplit_once(") ")?.1.split(' ');
    let addresses: Vec<_> = from_third.skip(48 - 3).take(4).map_while(|field| field.parse().ok()).collect();
    addresses.try_into().ok().filter(|addresses: &[u64; 4]| addresses[0] != 0 && addresses.is_sorted())
}
