// The tables of upstream health, upstreams, sites and workers.

const STATES = ["down", "failing", "unknown", "up"];
const TONES = { down: "dot bad", failing: "dot bad", unknown: "dot", up: "dot good" };

function healthCell({ state, out_of_service }, inFlight) {
  if (out_of_service === "down") return ["down (config)", "dot"];
  if (out_of_service) return inFlight > 0 ? ["draining", "dot second"] : ["drained", "dot"];
  return [state, TONES[state]];
}

// Those in trouble come first.
function serverRows(now) {
  const servers = Object.entries(now.servers).flatMap(([upstream, all]) => all.map((one) => ({ upstream, ...one })));
  servers.sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  return servers.map(({ upstream, address, last_error, in_flight, ...server }) => [
    upstream, address, healthCell(server, in_flight), last_error ?? "", number(in_flight),
  ]);
}

// The name and the recent figures of each entry, with what `more` adds. Those with most requests come first.
function trafficRows(now, then, millis, trafficOf, more) {
  const entries = Object.entries(now).sort(([, a], [, b]) => responses(trafficOf(b)) - responses(trafficOf(a)));
  return entries.map(([name, entry]) => {
    const { requests, p50, p99 } = change(trafficOf(entry), trafficOf(own(then, name)), millis);
    return [name || "(no site)", number(requests), latency(p50), latency(p99), ...more(entry)];
  });
}

function siteRows(now, then, millis) {
  return trafficRows(now.sites, then.sites, millis, (site) => site, (site) => [
    number(responses(site)), number(responses(site, 400, 500)), alarming(responses(site, 500)), size(site.sent),
  ]);
}

function upstreamRows(now, then, millis) {
  return trafficRows(now.upstreams, then.upstreams, millis, (upstream) => upstream?.answers, (upstream) => [
    number(responses(upstream.answers)),
    alarming(responses(upstream.answers, 500)),
    alarming(sum(Object.values(upstream.failures))),
    percent(upstream.reused / (upstream.reused + upstream.opened)),
  ]);
}

function workerRows(now, then, millis) {
  return now.workers.map(({ pid, slot, generation, state, vitals }) => {
    const { work } = vitals;
    const earlier = then.workers.find((worker) => worker.pid === pid)?.vitals.work;
    const rate = (key) => ((work[key] - (earlier?.[key] ?? 0)) * 1000) / millis;
    return [
      slot,
      pid,
      [state, state === "serving" ? "dot good" : "dot second"],
      generation,
      `${number(sum(Object.values(vitals.connections)))} of ${number(vitals.max_connections)}`,
      number(rate("requests")),
      percent(rate("busy_us") / 1e6),
      span(vitals.lag_us),
      number(sum(Object.values(vitals.queued))),
      percent(work.cache_hits / (work.cache_hits + work.cache_misses)),
      size(vitals.cache_bytes),
    ];
  });
}

addTable({
  id: "servers",
  title: "Upstream health",
  names: 4,
  heads: ["Upstream", "Server", "Health", "Last error", "In flight"],
  rows: serverRows,
});
addTable({
  id: "upstreams",
  title: "Upstreams",
  names: 1,
  heads: ["Upstream", "Req/s", "Median", "p99", "Answers", "5xx", "Failures", "Reused"],
  rows: upstreamRows,
});
addTable({
  id: "sites",
  title: "Sites",
  names: 1,
  heads: ["Site", "Req/s", "Median", "p99", "Requests", "4xx", "5xx", "Sent"],
  rows: siteRows,
});
addTable({
  id: "workers",
  title: "Workers",
  names: 3,
  heads: [
    "Worker", "Pid", "State", "Generation", "Connections", "Req/s", "Load", "Lag", "Queued", "Cache hits", "Cache",
  ],
  rows: workerRows,
});

checks.push((now) => {
  const down = Object.values(now.servers).flat().filter((server) => !server.up && !server.out_of_service).length;
  return down > 0 && `${counted(down, "upstream server")} down`;
});
