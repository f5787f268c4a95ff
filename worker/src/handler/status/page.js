// The status page. It asks its own URL for the totals, and shows what has changed between answers.
// Names come from the config, so they reach the page only as text.

"use strict";

const POLL_MS = 1000;
const TIMEOUT_MS = 10000;
const PLOT_MS = 120000;
const TABLE_MS = 10000;
const MAX_ROWS = 25;
const BOUNDS_US = JSON.parse(document.documentElement.dataset.bounds);

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const byId = (id) => document.getElementById(id);
const own = (table, name) => (Object.hasOwn(table, name) ? table[name] : undefined);

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Figures as text. NaN stands for "nothing to measure".

function scaled(base, units) {
  return (value) => {
    if (!Number.isFinite(value)) return "–";
    let unit = 0;
    for (; value >= 1000 && unit < units.length - 1; unit++) value /= base;
    return Number(value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0)) + units[unit];
  };
}

const number = scaled(1000, ["", "k", "M", "G", "T"]);
const size = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const span = (micros) => scaled(1000, [" ms", " s"])(micros / 1000);
const latency = (micros) => (micros <= BOUNDS_US[0] ? `≤ ${span(BOUNDS_US[0])}` : span(micros));
const percent = (share) => (Number.isFinite(share) ? `${Math.round(share * 100)}%` : "–");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function age(millis) {
  const seconds = Math.floor(millis / 1000);
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "m"], [seconds % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  return parts.slice(first).slice(0, 2).map(([count, unit]) => Math.floor(count) + unit).join(" ");
}

// What happened between two answers.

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

// Plots. Each has two series, given as a key of the points and a label.

function makePlot(title, format, base, series) {
  const figure = byId("plot").content.firstElementChild.cloneNode(true);
  figure.querySelector("figcaption").textContent = title;
  byId("plots").append(figure);
  const values = series.map(([, label], index) => {
    const item = figure.querySelector("ul").appendChild(element("li", label, index ? "second" : "first"));
    return item.appendChild(element("b", "–"));
  });
  return (points) => {
    const last = points.at(-1);
    const top = ceiling(Math.max(...series.flatMap(([key]) => points.map((point) => point[key] || 0))), base);
    figure.querySelector(".top").textContent = format(top).replace("≤ ", "");
    series.forEach(([key], index) => {
      values[index].textContent = format(last[key]);
      const runs = trace(points, key, top);
      const line = runs.map((run) => `M${run.join("L")}h0`);
      figure.querySelector(index ? ".line.second" : ".line.first").setAttribute("d", line.join(""));
      const area = runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100Z`);
      if (index === 0) figure.querySelector(".area").setAttribute("d", area.join(""));
    });
  };
}

// The next round figure above `value`, in units that are powers of `base`.
function ceiling(value, base) {
  for (let unit = 1; ; unit *= base) {
    const step = [1, 2, 5, 10, 20, 50, 100, 200, 500].find((step) => step * unit > value);
    if (step) return step * unit;
  }
}

// Runs of coordinates. A line breaks where there was nothing to measure.
function trace(points, key, top) {
  const runs = [[]];
  for (const point of points) {
    const x = 1000 * (1 - (points.at(-1).time - point.time) / PLOT_MS);
    if (Number.isFinite(point[key])) runs.at(-1).push([x.toFixed(1), (100 * (1 - point[key] / top)).toFixed(1)]);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

const plots = [
  makePlot("Requests/s", number, 1000, [["requests", "All"], ["errors", "5xx"]]),
  makePlot("Latency", latency, 1000, [["p50", "Median"], ["p99", "p99"]]),
  makePlot("Bytes/s", size, 1024, [["sent", "Out"], ["received", "In"]]),
  makePlot("Connections", number, 1000, [["open", "Open"], ["active", "Active"]]),
];

// Tables. A cell is a text, or a text and its class. The first `names` columns hold names.

function makeTable(id, names, heads) {
  const section = byId(id);
  section.append(byId("filter").content.cloneNode(true));
  const [table, count, filter] = ["table", ".count", "input"].map((selector) => section.querySelector(selector));
  const nameClass = (column) => (column < names ? "name" : "");
  table.createTHead().insertRow().append(...heads.map((head, column) => element("th", head, nameClass(column))));
  const body = table.createTBody();
  let rows = [];
  // Cells are changed in place, which leaves the reader's selection alone.
  const fill = () => {
    const wanted = filter.value.trim().toLowerCase();
    const matches = (cell) => String([cell].flat()[0]).toLowerCase().includes(wanted);
    const shown = rows.filter((row) => row.slice(0, names).some(matches)).slice(0, MAX_ROWS);
    section.hidden = rows.length === 0;
    filter.hidden = rows.length <= MAX_ROWS && !wanted;
    count.textContent = filter.hidden ? "" : `${shown.length} of ${rows.length}`;
    while (body.rows.length > shown.length) body.deleteRow(-1);
    shown.forEach((cells, index) => {
      const row = body.rows[index] ?? body.insertRow();
      cells.forEach((value, column) => {
        const [text, tone = ""] = [value].flat();
        const cell = row.cells[column] ?? row.insertCell();
        if (cell.textContent !== String(text)) cell.textContent = text;
        cell.title = column < names ? text : "";
        cell.className = `${nameClass(column)} ${tone}`;
      });
    });
  };
  filter.addEventListener("input", fill);
  return (newRows) => {
    rows = newRows;
    fill();
  };
}

const showServers = makeTable("servers", 4, ["Upstream", "Server", "Health", "Last error", "In flight"]);
const showUpstreams = makeTable("upstreams", 1, [
  "Upstream", "Req/s", "Median", "p99", "Answers", "5xx", "Failures", "Reused",
]);
const showSites = makeTable("sites", 1, ["Site", "Req/s", "Median", "p99", "Requests", "4xx", "5xx", "Sent"]);
const showWorkers = makeTable("workers", 3, [
  "Worker", "Pid", "State", "Generation", "Connections", "Req/s", "Load", "Lag", "Queued", "Cache hits", "Cache",
]);

const alarming = (count) => [number(count), count > 0 ? "bad" : ""];

const STATES = ["down", "failing", "unknown", "up"];
const TONES = { down: "dot bad", failing: "dot bad", unknown: "dot", up: "dot good" };

// Those in trouble come first.
function serverRows(now) {
  const servers = Object.entries(now.servers).flatMap(([name, all]) => all.map((server) => ({ name, ...server })));
  servers.sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  return servers.map(({ name, address, state, last_error, in_flight }) => [
    name, address, [state, TONES[state]], last_error ?? "", number(in_flight),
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

// The page as a whole.

function judge(text, isGood) {
  byId("verdict").className = isGood ? "dot good" : "dot bad";
  if (byId("verdict").textContent !== text) byId("verdict").textContent = text;
}

function showHeader(now, then) {
  const dropped = (totals) => sum(totals.slots.map((work) => work.dropped_log_lines));
  const down = Object.values(now.servers).flat().filter((server) => !server.up).length;
  const troubles = [];
  if (down > 0) troubles.push(`${counted(down, "upstream server")} down`);
  if (dropped(now) > dropped(then)) troubles.push("Dropping log lines");
  judge(troubles.join(" · ") || "Serving", troubles.length === 0);
  const facts = [`v${now.version}`, `pid ${now.pid}`, `generation ${now.generation}`, `up ${age(now.uptime_ms)}`];
  if (dropped(now) > 0) facts.push(`${counted(dropped(now), "log line")} dropped`);
  byId("about").textContent = facts.join(" · ");
}

let answers = [];
let points = [];

function show(now) {
  // A restart, or another machine behind the same address, counts from somewhere else.
  if (answers.some(({ started, pid }) => started !== now.started || pid !== now.pid)) [answers, points] = [[], []];
  const time = now.uptime_ms;
  const last = answers.at(-1) ?? now;
  answers = [...answers.filter((answer) => answer === last || time - answer.uptime_ms <= TABLE_MS), now];

  const connections = now.workers.map((worker) => worker.vitals.connections);
  points = points.filter((point) => time - point.time <= PLOT_MS);
  points.push({
    time,
    open: sum(connections.flatMap(Object.values)),
    active: sum(connections.map(({ active = 0 }) => active)),
    ...change(now.traffic, last.traffic, time - last.uptime_ms),
  });
  plots.forEach((draw) => draw(points));

  const [then] = answers;
  showHeader(now, then);
  showServers(serverRows(now));
  showUpstreams(upstreamRows(now, then, time - then.uptime_ms));
  showSites(siteRows(now, then, time - then.uptime_ms));
  showWorkers(workerRows(now, then, time - then.uptime_ms));
}

async function poll() {
  try {
    // `fetch` refuses a URL with a password in it, which `location.href` may be.
    const url = location.origin + location.pathname + location.search;
    const headers = { Accept: "application/json" };
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`status ${response.status}`);
    show(await response.json());
    document.body.classList.remove("stale");
  } catch (error) {
    judge(`No answer: ${error.message}`, false);
    document.body.classList.add("stale");
  }
  setTimeout(poll, POLL_MS);
}

poll();
