// Computes rates and percentiles from two answers of the server.

const NO_TRAFFIC = { statuses: [], sent: 0, received: 0, latency: { buckets: [] } };

function responses(traffic, from = 0, to = 1000) {
  return sum(traffic.statuses.filter(([status]) => status >= from && status < to).map(([, count]) => count));
}

// Within its bucket, a percentile is placed as if the times were spread evenly.
function percentile(buckets, share) {
  let rank = sum(buckets) * share;
  for (const [bucket, count] of buckets.entries()) {
    if (count > 0 && rank <= count) {
      const low = BOUNDS_US[bucket - 1] ?? BOUNDS_US[0];
      return low + (((BOUNDS_US[bucket] ?? low) - low) * rank) / count;
    }
    rank -= count;
  }
  return NaN;
}

function change(now = NO_TRAFFIC, then = NO_TRAFFIC, millis) {
  const rate = (count) => (Math.max(0, count(now) - count(then)) * 1000) / millis;
  const buckets = now.latency.buckets.map((count, bucket) => Math.max(0, count - (then.latency.buckets[bucket] ?? 0)));
  return {
    requests: rate(responses),
    errors: rate((traffic) => responses(traffic, 500)),
    sent: rate((traffic) => traffic.sent),
    received: rate((traffic) => traffic.received),
    p50: percentile(buckets, 0.5),
    p99: percentile(buckets, 0.99),
  };
}
