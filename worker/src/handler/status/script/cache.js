// The table of the response cache.

const cacheCount = (totals, result) => sum(totals.slots.map((slot) => slot.cached?.[result] ?? 0));

// The hit rate is that of the recent requests which the cache could have answered.
function cacheRows(now, then) {
  if (!now.response_cache) return [];
  const { entries, bytes, max_bytes, evictions } = now.response_cache;
  const recent = (...results) => sum(results.map((result) => cacheCount(now, result) - cacheCount(then, result)));
  const counts = ["hit", "miss", "stale", "revalidated", "bypass"].map((result) => number(cacheCount(now, result)));
  const rate = recent("hit", "stale") / recent("hit", "stale", "miss", "revalidated");
  return [[`${size(bytes)} of ${size(max_bytes)}`, number(entries), percent(rate), ...counts, number(evictions)]];
}

addTable({
  id: "cache",
  title: "Response cache",
  names: 1,
  heads: ["Size", "Entries", "Hit rate", "Hits", "Misses", "Stale", "Revalidated", "Bypassed", "Evictions"],
  rows: cacheRows,
});
