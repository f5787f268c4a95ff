//! What the index remembers of a response's URL and tags: a Bloom filter of a fixed size.
//!
//! So an entry costs the same however long its URL is. A purge reads only the files that the filter cannot rule out.

use ipc::cache::Purge;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::format::Record;

/// How many of a URL's leading directories are in the filter.
const MAX_DIRECTORIES: usize = 8;
const DIRECTORY_SEED: u64 = 0;
const TAG_SEED: u64 = 1;

/// A Bloom filter of 256 bits, with three for each tag and each directory of the URL.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary([u64; 4]);

impl Summary {
    /// The summary of a file that has not been read yet. It rules nothing out.
    pub const UNKNOWN: Self = Self([u64::MAX; 4]);

    pub fn of(record: &Record) -> Self {
        let mut summary = Self::of_url(&record.url);
        record.tags.iter().for_each(|tag| summary.add(tag, TAG_SEED));
        summary
    }

    /// Returns the bits that every response which `purge` matches has.
    pub fn required_by(purge: &Purge) -> Self {
        let mut summary = Self::default();
        match purge {
            Purge::Url(url) | Purge::Prefix(url) => summary = Self::of_url(url),
            Purge::Tag(tag) => summary.add(tag, TAG_SEED),
            Purge::All => {}
        }
        summary
    }

    pub fn contains(&self, required: &Self) -> bool {
        self.0.iter().zip(required.0).all(|(own, required)| own & required == required)
    }

    fn of_url(url: &str) -> Self {
        let mut summary = Self::default();
        url.match_indices('/').take(MAX_DIRECTORIES).for_each(|(end, _)| summary.add(&url[..end], DIRECTORY_SEED));
        summary
    }

    fn add(&mut self, text: &str, seed: u64) {
        for bit in &xxh3_64_with_seed(text.as_bytes(), seed).to_le_bytes()[..3] {
            self.0[usize::from(bit / 64)] |= 1 << (bit % 64);
        }
    }
}

/// Whether `purge` names a response with this URL and these tags.
pub fn matches(purge: &Purge, url: &str, tags: &[String]) -> bool {
    match purge {
        Purge::Url(purged) => url == purged,
        Purge::Prefix(prefix) => url.starts_with(prefix),
        Purge::Tag(tag) => tags.contains(tag),
        Purge::All => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_filter_passes_every_match_and_few_others() {
        let url = "a.test/1/2/3/4/5/6/7/8/9/page?to=/x";
        let summary = Summary::of(&Record { url: url.into(), tags: vec!["news".into()], ..Record::default() });
        let passes = |purge| summary.contains(&Summary::required_by(&purge));
        assert!((0..=url.len()).all(|end| passes(Purge::Prefix(url[..end].into()))));
        assert!(passes(Purge::Tag("news".into())) && passes(Purge::All));
        assert!((0..1000).filter(|other| passes(Purge::Tag(other.to_string()))).count() < 10);
    }
}
