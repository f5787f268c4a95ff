// Draws the tables. Cells may hold text from the config or from clients, so they reach the page only as text.

const MAX_ROWS = 25;

// Each entry redraws one table from the latest answer, an earlier one, and the milliseconds between them.
const tables = [];

// Appends a section with a table, which is hidden while it has no rows. `rows(now, then, millis)` returns them. A cell
// is a text, or a text and its class. The first `names` columns are left-aligned, and the filter searches them.
function addTable({ id, title, names, heads, rows }) {
  const section = Object.assign(byId("table").content.firstElementChild.cloneNode(true), { id });
  section.querySelector("h2").textContent = title;
  document.querySelector("main").append(section);
  const show = makeTable(section, names, heads);
  tables.push((now, then, millis) => show(rows(now, then, millis)));
}

function makeTable(section, names, heads) {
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

const alarming = (count) => [number(count), count > 0 ? "bad" : ""];
