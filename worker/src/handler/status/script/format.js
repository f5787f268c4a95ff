// Formats figures as text. NaN stands for "nothing to measure".
// The scripts in this directory are joined into one, in the order that `page.rs` gives, and share one scope.

"use strict";

const BOUNDS_US = JSON.parse(document.documentElement.dataset.bounds);

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const byId = (id) => document.getElementById(id);
const own = (table, name) => (Object.hasOwn(table, name) ? table[name] : undefined);

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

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
const clock = (millis) => new Date(millis).toLocaleString();
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function age(millis) {
  const seconds = Math.floor(millis / 1000);
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "m"], [seconds % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  return parts.slice(first).slice(0, 2).map(([count, unit]) => Math.floor(count) + unit).join(" ");
}
