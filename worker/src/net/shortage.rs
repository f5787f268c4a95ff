//! Running out of descriptors: how it shows, and how a request gets one back from those that lie idle.

use std::{cell::OnceCell, io};

use crate::runtime;

/// A new connection may take what has been freed first.
const TRIES: usize = 4;

thread_local! {
    static MAKE_ROOM: OnceCell<Box<dyn Fn()>> = const { OnceCell::new() };
}

/// Whether a call failed because this process or machine is short of descriptors or memory.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

/// The same, or because the offload pool is full or stalled. Neither is the peer's fault.
pub fn is_overload(error: &io::Error) -> bool {
    is_shortage(error) || error.kind() == io::ErrorKind::ResourceBusy
}

/// Sets what closes idle descriptors. They belong to layers that this one cannot see.
pub fn on_shortage(make_room: impl Fn() + 'static) {
    MAKE_ROOM.with(|cell| _ = cell.set(Box::new(make_room)));
}

/// Runs `open`, which needs a descriptor. If there is none, it has idle ones closed and tries again.
pub async fn making_room<T, F: Future<Output = io::Result<T>>>(mut open: impl FnMut() -> F) -> io::Result<T> {
    let mut tries = 1..TRIES;
    loop {
        match open().await {
            Err(error) if is_shortage(&error) && tries.next().is_some() => {}
            outcome => return outcome,
        }
        MAKE_ROOM.with(|cell| cell.get().map(|make_room| make_room()));
        // An HTTP/2 connection closes in its own task.
        runtime::yield_now().await;
    }
}
