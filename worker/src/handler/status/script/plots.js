// Draws the plots. Each has two series, given as a key of the points and a label.

const PLOT_MS = 120000;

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
