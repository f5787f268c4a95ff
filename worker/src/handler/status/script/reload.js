// Shows why the last reload failed.

addTable({
  id: "reload",
  title: "The last reload failed",
  names: 2,
  heads: ["Time", "Cause"],
  rows: ({ reloads }) => (reloads.last_error ? [[clock(reloads.last_time_ms), [reloads.last_error, "prose bad"]]] : []),
});

checks.push(({ reloads }) => Boolean(reloads.last_error) && "The last reload failed");
