//! Sockets, and the pipes that splice between them.

mod backoff;
mod datagram;
mod listener;
mod local_address;
mod pipe;
pub mod proxy_protocol;
mod send_timer;
mod shortage;
mod stream;
mod udp;

pub use datagram::{Datagram, DatagramBatch, DatagramSocket};
pub use listener::Listener;
pub use local_address::LocalAddress;
pub use pipe::Pipe;
pub use send_timer::{SendTimer, timed_write, writable};
pub use shortage::{Demand, DescriptorQueue, Shortage, check_headroom, has_descriptors, is_overload};
pub use stream::{Endpoint, Stream};
pub use udp::{MAX_DATAGRAM, UdpConnection, UdpListener, UdpPath};
