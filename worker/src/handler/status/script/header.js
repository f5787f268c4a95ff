// Draws the header: a verdict on the whole server, and its version and age.

// Each entry takes the latest answer and an earlier one, and returns a few words on a trouble, or false.
const checks = [];

const dropped = (totals) => sum(totals.slots.map((work) => work.dropped_log_lines));

checks.push((now, then) => dropped(now) > dropped(then) && "Dropping log lines");

function judge(text, isGood) {
  byId("verdict").className = isGood ? "dot good" : "dot bad";
  if (byId("verdict").textContent !== text) byId("verdict").textContent = text;
}

function showHeader(now, then) {
  const troubles = checks.map((check) => check(now, then)).filter(Boolean);
  judge(troubles.join(" · ") || "Serving", troubles.length === 0);
  const facts = [`v${now.version}`, `pid ${now.pid}`, `generation ${now.generation}`, `up ${age(now.uptime_ms)}`];
  if (dropped(now) > 0) facts.push(`${counted(dropped(now), "log line")} dropped`);
  byId("about").textContent = facts.join(" · ");
}
