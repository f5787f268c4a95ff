//! The metrics of the response cache.

use ipc::metrics::Totals;

use super::format::{Blocks, counter, gauge};

pub fn response_cache(totals: &Totals) -> Vec<Blocks<'_>> {
    if totals.response_cache.is_none() {
        return Vec::new();
    }
    let store = || totals.response_cache.into_iter().map(|store| (String::new(), store));
    let counts = std::iter::once((String::new(), totals.work().cached));
    vec![
        counter("cache_requests_total", "Requests on routes with a cache.", counts, |out, it| {
            out.put_all("result", it.named());
        }),
        gauge("cache_entries", "Stored responses.", store(), |out, it| out.put(it.entries)),
        gauge("cache_size_bytes", "The size of the stored responses.", store(), |out, it| out.put(it.bytes)),
        gauge("cache_max_size_bytes", "The value of server.cache_size.", store(), |out, it| out.put(it.max_bytes)),
        counter("cache_evictions_total", "Responses removed to make room.", store(), |out, it| out.put(it.evictions)),
    ]
}
