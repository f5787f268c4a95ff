//! A table whose entries never move, so that their users keep a reference instead of looking them up on each access.

const PAGE: usize = 256;

/// A table that grows by pages, up to the highest index in use, and never frees them. Indexes are descriptors or task
/// ids, which are reused and so stay small.
pub(super) struct Slots<T: 'static>(Vec<&'static [T; PAGE]>);

impl<T: Default> Slots<T> {
    pub(super) const fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub(super) fn get(&mut self, index: usize) -> &'static T {
        if self.0.len() <= index / PAGE {
            self.grow(index / PAGE + 1);
        }
        &self.0[index / PAGE][index % PAGE]
    }

    /// Returns all entries, from index 0 on.
    pub(super) fn iter(&self) -> impl Iterator<Item = &'static T> {
        self.0.iter().flat_map(|&page| page)
    }

    #[cold]
    fn grow(&mut self, pages: usize) {
        self.0.resize_with(pages, || Box::leak(Box::new(std::array::from_fn(|_| T::default()))));
    }
}
