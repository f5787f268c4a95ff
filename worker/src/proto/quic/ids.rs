//! Generates connection ids by which the kernel finds this worker's socket. `ipc::quic` describes their layout.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use aws_lc_rs::rand;
use ipc::quic::{ID_LENGTH, id_prefix};
use quinn_proto::{ConnectionId, ConnectionIdGenerator, InvalidCid};

/// The generator of one endpoint. Its clones share `is_for_retry`.
#[derive(Clone)]
pub struct IdGenerator {
    prefix: [u8; 4],
    is_for_retry: Arc<AtomicBool>,
}

impl IdGenerator {
    /// `socket_index` is the socket's position in its SO_REUSEPORT group.
    pub fn new(socket_index: u16) -> Self {
        Self { prefix: id_prefix(socket_index).to_be_bytes(), is_for_retry: Arc::default() }
    }

    /// Runs `retry`, in which ids name no socket. The client's next Initial then reaches a worker that takes new
    /// connections, even if a reload comes between.
    pub fn for_retry<T>(&self, retry: impl FnOnce() -> T) -> T {
        self.is_for_retry.store(true, Ordering::Relaxed);
        let result = retry();
        self.is_for_retry.store(false, Ordering::Relaxed);
        result
    }
}

impl ConnectionIdGenerator for IdGenerator {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut id = [0; ID_LENGTH];
        rand::fill(&mut id).expect("aws-lc aborts if it has no entropy");
        if !self.is_for_retry.load(Ordering::Relaxed) {
            id[..self.prefix.len()].copy_from_slice(&self.prefix);
        }
        ConnectionId::new(&id)
    }

    /// Accepts the ids of all workers, since the packets for a dead one come here for their stateless reset.
    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        if id.starts_with(&self.prefix[..2]) { Ok(()) } else { Err(InvalidCid) }
    }

    fn cid_len(&self) -> usize {
        ID_LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
