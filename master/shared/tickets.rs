//! The keys for TLS session tickets. With the same keys everywhere, any worker can resume any session.

use std::time::Duration;

use ipc::{Time, ToWorker};
use serde::{Deserialize, Serialize};

/// With [`KEPT`] keys, a ticket can be decrypted for between twelve and eighteen hours.
const ROTATE_EVERY: Duration = Duration::from_secs(6 * 3600);
const KEPT: usize = 3;

/// The current ticket keys, and when they are next rotated.
#[derive(Default, Serialize, Deserialize)]
pub struct TicketKeys {
    /// The keys, newest first.
    keys: Vec<[u8; 32]>,
    next_rotation: Time,
}

impl TicketKeys {
    /// Generates a new key if a rotation is due. Returns whether it did.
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
        assert!(tickets.rotate(Time::ZERO) && !tickets.rotate(Time::ZERO + ROTATE_EVERY / 2));
        let first = tickets.keys[0];
        assert!(tickets.rotate(Time::ZERO + ROTATE_EVERY) && tickets.rotate(Time::ZERO + ROTATE_EVERY * 2));
        assert_eq!(tickets.keys.iter().position(|key| *key == first), Some(2));
        assert!(tickets.rotate(Time::ZERO + ROTATE_EVERY * 3));
        assert!(!tickets.keys.contains(&first));
    }
}
