//! An index from literal starts to positions in a list, so that no pass compares each location or rule with all others.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct StartIndex(BTreeMap<Vec<u8>, Vec<usize>>);

impl StartIndex {
    /// Records that all paths of the item at `index` have this start.
    pub fn insert(&mut self, start: &[u8], index: usize) {
        self.0.entry(start.to_vec()).or_default().push(index);
    }

    /// Returns the positions of the items that may have a path with this start, in ascending order.
    pub fn overlapping(&self, start: &[u8]) -> Vec<usize> {
        let shorter = (0..start.len()).filter_map(|length| self.0.get(&start[..length]));
        let longer = self.0.range(start.to_vec()..).take_while(|entry| entry.0.starts_with(start));
        let mut indices: Vec<_> = shorter.chain(longer.map(|entry| entry.1)).flatten().copied().collect();
        indices.sort_unstable();
        indices
    }
}

impl<'a> FromIterator<&'a [u8]> for StartIndex {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(starts: I) -> Self {
        let mut all = Self::default();
        starts.into_iter().enumerate().for_each(|(index, start)| all.insert(start, index));
        all
    }
}
