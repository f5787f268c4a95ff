//! The helper's index of the store's files, and the order in which they are evicted.
//!
//! The order is a segmented LRU. A new file is on probation, and a hit moves it to the protected segment. Eviction
//! takes from probation first, so a flood of URLs that are asked for once cannot push out those in use.

use std::{collections::BTreeMap, ops::RangeInclusive};

use ipc::{Time, cache::FileName};

use crate::summary::Summary;

/// The unit in which files are counted, as most file systems allocate them.
const BLOCK: u64 = 4096;
/// The most variants of one key, beside the primary one.
const MAX_VARIANTS: usize = 64;

/// Rounds a file's length up to whole blocks.
pub fn size_on_disk(length: u64) -> u64 {
    length.div_ceil(BLOCK).saturating_mul(BLOCK)
}

/// A list of nodes. Its value is the position of its sentinel in `Index::nodes`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Segment {
    #[default]
    Vacant,
    Probation,
    Protected,
}

/// What is known of one file.
#[derive(Debug, Clone, Copy, Default)]
pub struct Entry {
    pub name: FileName,
    pub summary: Summary,
    /// Zero until the scan has read the file.
    pub size: u64,
    /// When this helper last wrote the file.
    pub written_at: Time,
}

/// An entry in the circular list of its segment, which runs from the least recently used.
#[derive(Debug, Clone, Copy, Default)]
struct Node {
    entry: Entry,
    segment: Segment,
    previous: u32,
    next: u32,
}

/// The files of the store. An entry keeps its position until it is removed, so a sweep can pause and go on.
pub struct Index {
    positions: BTreeMap<FileName, u32>,
    nodes: Vec<Node>,
    /// The total size of each segment.
    sizes: [u64; 3],
    /// How many entries have no size yet.
    unread: u64,
}

impl Index {
    pub fn new() -> Self {
        let sentinels = (0..3).map(|own| Node { previous: own, next: own, ..Node::default() });
        Self { positions: BTreeMap::new(), nodes: sentinels.collect(), sizes: [0; 3], unread: 0 }
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn size(&self) -> u64 {
        self.sizes[Segment::Probation as usize] + self.sizes[Segment::Protected as usize]
    }

    /// Like `size`, but counts each file that the scan has yet to read as an average one.
    pub fn estimated_size(&self) -> u64 {
        let average = self.size().checked_div(self.len() as u64 - self.unread).unwrap_or(BLOCK);
        self.size().saturating_add(average.saturating_mul(self.unread))
    }

    /// Returns the size of the files that have had a hit.
    pub fn protected_size(&self) -> u64 {
        self.sizes[Segment::Protected as usize]
    }

    pub fn get(&self, name: FileName) -> Option<&Entry> {
        Some(&self.nodes[*self.positions.get(&name)? as usize].entry)
    }

    /// Returns the bound of the positions in use.
    pub fn end(&self) -> usize {
        self.nodes.len()
    }

    pub fn at(&self, position: usize) -> Option<&Entry> {
        self.nodes.get(position).filter(|node| node.segment != Segment::Vacant).map(|node| &node.entry)
    }

    /// Returns the name of one file of the URL with this hash.
    pub fn any_of_url(&self, url: u64) -> Option<FileName> {
        let range = FileName { url, key: 0, variant: 0 }..=FileName { url, key: u64::MAX, variant: u64::MAX };
        self.within(range).next().map(|node| node.entry.name)
    }

    /// Adds or replaces an entry, as the most recently used of its segment.
    pub fn insert(&mut self, entry: Entry) {
        let position = match self.positions.get(&entry.name) {
            Some(&position) => position,
            None => self.first(Segment::Vacant).unwrap_or_else(|| {
                let position = self.nodes.len() as u32;
                self.nodes.push(Node { previous: position, next: position, ..Node::default() });
                position
            }),
        };
        self.positions.insert(entry.name, position);
        let is_protected = self.nodes[position as usize].segment == Segment::Protected;
        self.move_to(position, if is_protected { Segment::Protected } else { Segment::Probation }, entry);
    }

    pub fn remove(&mut self, name: FileName) {
        if let Some(position) = self.positions.remove(&name) {
            self.move_to(position, Segment::Vacant, Entry::default());
        }
    }

    /// Records a hit. The protected segment takes at most four fifths of `limit`, and its overflow goes on probation.
    pub fn promote(&mut self, name: FileName, limit: u64) {
        let Some(&position) = self.positions.get(&name) else { return };
        self.move_to(position, Segment::Protected, self.nodes[position as usize].entry);
        while self.sizes[Segment::Protected as usize] > limit / 5 * 4
            && let Some(oldest) = self.first(Segment::Protected)
        {
            self.move_to(oldest, Segment::Probation, self.nodes[oldest as usize].entry);
        }
    }

    /// Returns the file to evict next.
    pub fn victim(&self) -> Option<FileName> {
        let position = self.first(Segment::Probation).or(self.first(Segment::Protected))?;
        Some(self.nodes[position as usize].entry.name)
    }

    /// Returns the variant that must go before `name` is added, if its key has `MAX_VARIANTS` already.
    pub fn surplus_variant(&self, name: FileName) -> Option<FileName> {
        let variants = self.within(FileName { variant: 1, ..name }..=FileName { variant: u64::MAX, ..name });
        if name.variant == 0 || self.positions.contains_key(&name) || variants.clone().count() < MAX_VARIANTS {
            return None;
        }
        let victim = variants.min_by_key(|node| (node.segment == Segment::Protected, node.entry.written_at));
        victim.map(|node| node.entry.name)
    }

    fn within(&self, range: RangeInclusive<FileName>) -> impl Iterator<Item = &Node> + Clone {
        self.positions.range(range).map(|(_, &position)| &self.nodes[position as usize])
    }

    fn first(&self, segment: Segment) -> Option<u32> {
        Some(self.nodes[segment as usize].next).filter(|&first| first != segment as u32)
    }

    /// Moves a node to the back of `segment`, and gives it `entry`.
    fn move_to(&mut self, position: u32, segment: Segment, entry: Entry) {
        let old = self.nodes[position as usize];
        self.nodes[old.previous as usize].next = old.next;
        self.nodes[old.next as usize].previous = old.previous;
        self.sizes[old.segment as usize] -= old.entry.size;
        self.unread -= u64::from(old.segment != Segment::Vacant && old.entry.size == 0);

        let previous = self.nodes[segment as usize].previous;
        self.nodes[position as usize] = Node { entry, segment, previous, next: segment as u32 };
        self.nodes[previous as usize].next = position;
        self.nodes[segment as usize].previous = position;
        self.sizes[segment as usize] += entry.size;
        self.unread += u64::from(segment != Segment::Vacant && entry.size == 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(key: u64, variant: u64) -> Entry {
        Entry { name: FileName { url: key, key, variant }, size: BLOCK, ..Entry::default() }
    }

    #[test]
    fn a_flood_of_new_files_evicts_none_that_has_had_a_hit() {
        let (mut index, limit) = (Index::new(), 10 * BLOCK);
        for key in 0..1000 {
            index.insert(entry(key, 0));
            if key < 8 {
                index.promote(entry(key, 0).name, limit);
            }
            while index.size() > limit {
                index.remove(index.victim().unwrap());
            }
        }
        assert!((0..8).chain(998..1000).all(|key| index.get(entry(key, 0).name).is_some()));
        assert!(index.end() <= 3 + 11, "vacant nodes are reused");
    }

    #[test]
    fn a_flood_of_variants_replaces_only_those_with_no_hit() {
        let mut index = Index::new();
        for variant in 0..1000 {
            if let Some(surplus) = index.surplus_variant(entry(7, variant).name) {
                index.remove(surplus);
            }
            index.insert(entry(7, variant));
            index.promote(entry(7, 1).name, u64::MAX);
        }
        assert_eq!(index.len(), 1 + MAX_VARIANTS);
        assert!([0, 1].iter().all(|&variant| index.get(entry(7, variant).name).is_some()));
    }

    #[test]
    fn files_that_the_scan_has_not_read_count_as_average_ones() {
        let mut index = Index::new();
        (0..10).for_each(|key| index.insert(Entry { size: 0, ..entry(key, 0) }));
        assert_eq!((index.size(), index.estimated_size()), (0, 10 * BLOCK));
        index.insert(Entry { size: 3 * BLOCK, ..entry(0, 0) });
        index.remove(index.victim().unwrap());
        assert_eq!((index.size(), index.estimated_size()), (3 * BLOCK, 27 * BLOCK));
    }

    #[test]
    fn the_size_and_the_lists_agree_with_a_plain_map_after_random_changes() {
        let (mut random, mut index, mut sizes) = (fastrand::Rng::with_seed(17), Index::new(), BTreeMap::new());
        for _ in 0..20_000 {
            let entry = Entry { size: random.u64(1..9), ..entry(random.u64(..50), 0) };
            match random.u8(..3) {
                0 => (index.insert(entry), sizes.insert(entry.name, entry.size)).0,
                1 => (index.remove(entry.name), sizes.remove(&entry.name)).0,
                _ => index.promote(entry.name, 100),
            }
            assert_eq!((index.len(), index.size()), (sizes.len(), sizes.values().sum()));
        }
        while let Some(victim) = index.victim() {
            index.remove(victim);
            sizes.remove(&victim).unwrap();
        }
        assert!(sizes.is_empty());
    }
}
