//! Congestion control: CUBIC (RFC 9438), which is not told of sparse loss on a path that has no queue.
//!
//! Plain CUBIC takes every loss for congestion, and gets about 250 kB/s from a path with 2% loss and a 50 ms round trip.
//! Congestion shows as a standing queue or, where buffers are shallow, as heavy loss. A loss with neither sign is taken
//! for noise, as in TCP Veno.

use std::{
    any::Any,
    sync::Arc,
    time::{Duration, Instant},
};

use quinn_proto::{
    RttEstimator,
    congestion::{Controller, ControllerFactory, CubicConfig},
};

/// Loss is heavy above one part in this many.
const HEAVY_LOSS: u64 = 16;
/// The loss rate is that of about this many recent bytes.
const LOSS_HISTORY: u64 = 512 << 10;
/// The loss that is tolerated beyond that rate, since the rate of a few packets says little.
const LOSS_ALLOWANCE: u64 = 3 << 10;

/// The congestion controller of one path.
pub struct LossTolerantCubic {
    cubic: Box<dyn Controller>,
    signs: CongestionSigns,
}

/// The measurements that tell congestion from random loss.
#[derive(Clone)]
struct CongestionSigns {
    acked: u64,
    lost: u64,
    /// A round ends when a packet that was sent after this time is acknowledged.
    round_start: Instant,
    /// The shortest round-trip time of this round. Unlike the mean, it does not take jitter for a queue.
    round_min_rtt: Duration,
    has_queue: bool,
}

struct Factory(Arc<CubicConfig>);

impl LossTolerantCubic {
    pub fn factory() -> Arc<dyn ControllerFactory + Send + Sync> {
        Arc::new(Factory(Arc::default()))
    }
}

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(LossTolerantCubic { cubic: Arc::clone(&self.0).build(now, mtu), signs: CongestionSigns::new(now) })
    }
}

impl CongestionSigns {
    fn new(now: Instant) -> Self {
        Self { acked: 0, lost: 0, round_start: now, round_min_rtt: Duration::MAX, has_queue: false }
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, min_rtt: Duration) {
        self.acked += bytes;
        if self.acked > LOSS_HISTORY {
            (self.acked, self.lost) = (self.acked / 2, self.lost / 2);
        }
        self.round_min_rtt = self.round_min_rtt.min(now - sent);
        if sent > self.round_start {
            self.has_queue = self.round_min_rtt > min_rtt + min_rtt / 4;
            (self.round_start, self.round_min_rtt) = (now, Duration::MAX);
        }
    }

    /// Records a loss, and returns whether it is due to congestion.
    fn on_loss(&mut self, bytes: u64) -> bool {
        self.lost += bytes;
        self.has_queue || self.lost > self.acked / HEAVY_LOSS + LOSS_ALLOWANCE
    }
}

impl Controller for LossTolerantCubic {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.signs.on_ack(now, sent, bytes, rtt.min());
        self.cubic.on_ack(now, sent, bytes, app_limited, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost_bytes: u64) {
        let is_ecn_mark = lost_bytes == 0;
        if self.signs.on_loss(lost_bytes) || is_persistent || is_ecn_mark {
            self.cubic.on_congestion_event(now, sent, is_persistent, lost_bytes);
        }
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window()
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), signs: self.signs.clone() })
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIN_RTT: Duration = Duration::from_millis(50);

    /// Sends a packet each millisecond and loses every `nth`. Returns whether the last loss counts as congestion.
    fn is_congested(nth: u32, rtt: impl Fn(u32) -> Duration) -> bool {
        let start = Instant::now();
        let (mut signs, mut verdict) = (CongestionSigns::new(start), false);
        for packet in 1..=2000 {
            let sent = start + Duration::from_millis(packet.into());
            match packet % nth {
                0 => verdict = signs.on_loss(1400),
                _ => signs.on_ack(sent + rtt(packet), sent, 1400, MIN_RTT),
            }
        }
        verdict
    }

    #[test]
    fn sparse_loss_is_congestion_only_behind_a_standing_queue() {
        assert!(!is_congested(50, |_| MIN_RTT));
        assert!(!is_congested(50, |packet| MIN_RTT + Duration::from_millis(u64::from(packet % 4) * 10)));
        assert!(is_congested(50, |_| MIN_RTT * 3 / 2));
    }

    #[test]
    fn heavy_loss_is_congestion_without_a_queue() {
        assert!(is_congested(10, |_| MIN_RTT));
    }
}
