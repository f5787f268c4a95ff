//! The keys for TLS session tickets. With the same keys everywhere, any worker can resume any session.

use std::time::Duration;

use ipc::ToWorker;
use serde::{Deserialize, Serialize};

use crate::supervisor::Time;

/// With [`KEPT`], a ticket can be read for at least twelve hours after it was made, and at most eighteen.
const ROTATE_EVERY: Duration = Duration::from_secs(6 * 3600);
const KEPT: usize = 3;

#[derive(Default, Serialize, Deserialize)]
pub struct TicketKeys {
    /// Newest first.
    keys: Vec<[u8; 32]>,
    next_rotation: Time,
}

impl TicketKeys {
    /// Makes a new key if it is time, and tells whether it did.
    pub fn rotate(&mut self, now: Time) -> bool {
        let mut key = [0; 32];
        if now < self.next_rotation || getrandom::fill(&mut key).is_err() {
            return false;
        }
        self.keys.insert(0, key);
        self.keys.truncate(KEPT);
        self.next_rotation = now + ROTATE_EVERY;
        true
    }

    pub fn message(&self) -> ToWorker {
        ToWorker::TicketKeys(self.keys.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_kept_for_two_rotations_and_then_forgotten() {
        let mut tickets = TicketKeys::default();
        assert!(tickets.rotate(Time::ZERO) && !tickets.rotate(ROTATE_EVERY / 2));
        let first = tickets.keys[0];
        assert!(tickets.rotate(ROTATE_EVERY) && tickets.rotate(ROTATE_EVERY * 2));
        assert_eq!(tickets.keys.iter().position(|key| *key == first), Some(2));
        assert!(tickets.rotate(ROTATE_EVERY * 3));
        assert!(!tickets.keys.contains(&first));
    }
}
