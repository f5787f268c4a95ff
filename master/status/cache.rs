//! The section of `turnpike status` on the response cache.

use ipc::metrics::Totals;

use super::format::size;

pub fn response_cache(totals: &Totals) -> String {
    let Some(store) = totals.response_cache else { return String::new() };
    let counts = totals.work().cached.named().map(|(name, count)| format!("{count} {name}")).join(", ");
    let (used, limit) = (size(store.bytes), size(store.max_bytes));
    format!(
        "response cache: {counts}\nstored: {} responses, {used} of {limit}; {} evicted\n",
        store.entries, store.evictions
    )
}
