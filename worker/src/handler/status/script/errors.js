// Shows the recent lines of the error log, newest first.

const LEVEL_TONES = { error: "dot bad", warn: "dot second", info: "dot" };

addTable({
  id: "errors",
  title: "Recent errors",
  names: 3,
  heads: ["Time", "Level", "Message"],
  rows: ({ errors }) =>
    [...errors].reverse().map(({ time_ms, level, message }) => [
      clock(time_ms), [level, LEVEL_TONES[level]], [message, "prose"],
    ]),
});
