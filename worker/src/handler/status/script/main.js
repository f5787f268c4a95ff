// Polls the page's own URL for the totals, and redraws the page from each answer.

const POLL_MS = 1000;
const TIMEOUT_MS = 10000;
const TABLE_MS = 10000;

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
  tables.forEach((draw) => draw(now, then, time - then.uptime_ms));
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
