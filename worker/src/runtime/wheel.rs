//! A hierarchical timer wheel with one deadline for each key. It reads no clock: ticks are arguments.

use std::mem;

const SLOT_BITS: u32 = 6;
const SLOTS: usize = 1 << SLOT_BITS;
/// Enough levels for every `u64` deadline.
const LEVELS: usize = u64::BITS.div_ceil(SLOT_BITS) as usize;

/// The deadline of one key, and its position in the wheel.
#[derive(Clone, Copy)]
struct Entry {
    deadline: u64,
    bucket: u32,
    position: u32,
}

/// The timer wheel. An entry is on the level of the highest base-64 digit in which its deadline differs from `elapsed`.
/// When the time reaches its slot, the entry is due or moves to a lower level.
pub struct Wheel {
    elapsed: u64,
    /// The entries, indexed by key.
    entries: Vec<Option<Entry>>,
    /// The keys in each slot of each level.
    buckets: Vec<Vec<u32>>,
    /// For each level, the slots that hold keys.
    occupied: [u64; LEVELS],
}

impl Wheel {
    pub const fn new() -> Self {
        Self { elapsed: 0, entries: Vec::new(), buckets: Vec::new(), occupied: [0; LEVELS] }
    }

    /// Makes `key` due at `deadline`, unless it is due earlier already.
    pub fn arm(&mut self, key: u32, deadline: u64) {
        match self.entries.get(key as usize) {
            Some(Some(armed)) if armed.deadline <= deadline => return,
            Some(&Some(armed)) => self.unlink(armed),
            Some(None) => {}
            None => {
                self.entries.resize(key as usize + 1, None);
                self.buckets.resize(LEVELS * SLOTS, Vec::new());
            }
        }
        self.link(key, deadline.max(self.elapsed + 1));
    }

    /// Returns the tick at which `advance` next has work to do.
    pub fn next_tick(&self) -> Option<u64> {
        self.next_slot().map(|(_, start)| start)
    }

    /// Moves the time on, and reports each key whose deadline it passes.
    pub fn advance(&mut self, now: u64, mut due: impl FnMut(u32)) {
        while let Some((bucket, start)) = self.next_slot().filter(|&(_, start)| start <= now) {
            self.elapsed = start;
            self.occupied[bucket / SLOTS] &= !(1 << (bucket % SLOTS));
            for key in mem::take(&mut self.buckets[bucket]) {
                match self.entries[key as usize].take() {
                    Some(entry) if entry.deadline > now => self.link(key, entry.deadline),
                    _ => due(key),
                }
            }
        }
        self.elapsed = now;
    }

    fn next_slot(&self) -> Option<(usize, u64)> {
        let level = self.occupied.iter().position(|&slots| slots != 0)?;
        let (slot, shift) = (self.occupied[level].trailing_zeros(), level as u32 * SLOT_BITS);
        let start = (self.elapsed >> shift & !(SLOTS as u64 - 1) | u64::from(slot)) << shift;
        Some((level * SLOTS + slot as usize, start))
    }

    fn link(&mut self, key: u32, deadline: u64) {
        let level = (deadline ^ self.elapsed).ilog2() / SLOT_BITS;
        let slot = (deadline >> (level * SLOT_BITS)) as usize % SLOTS;
        let bucket = level as usize * SLOTS + slot;
        let position = self.buckets[bucket].len() as u32;
        self.entries[key as usize] = Some(Entry { deadline, bucket: bucket as u32, position });
        self.buckets[bucket].push(key);
        self.occupied[level as usize] |= 1 << slot;
    }

    fn unlink(&mut self, Entry { bucket, position, .. }: Entry) {
        let keys = &mut self.buckets[bucket as usize];
        keys.swap_remove(position as usize);
        if let Some(moved) = keys.get(position as usize).and_then(|&key| self.entries[key as usize].as_mut()) {
            moved.position = position;
        }
        if keys.is_empty() {
            self.occupied[bucket as usize / SLOTS] &= !(1 << (bucket as usize % SLOTS));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn keys_come_due_exactly_when_a_sorted_map_says() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut wheel, mut model, mut now) = (Wheel::new(), BTreeMap::new(), 0);
        for _ in 0..20_000 {
            let (key, scale) = (random.u32(..50), random.u32(1..30));
            let deadline = now + random.u64(1..1 << scale);
            wheel.arm(key, deadline);
            model.entry(key).and_modify(|armed: &mut u64| *armed = deadline.min(*armed)).or_insert(deadline);
            assert!(wheel.next_tick().is_some_and(|tick| tick > now && Some(&tick) <= model.values().min()));

            let scale = random.u32(0..20);
            now += random.u64(..1 << scale);
            let mut due = Vec::new();
            wheel.advance(now, |key| due.push(key));
            due.sort_unstable();
            let expected: Vec<_> = model.extract_if(.., |_, deadline| *deadline <= now).map(|(key, _)| key).collect();
            assert_eq!(due, expected);
        }
    }
}
