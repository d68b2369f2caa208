// The switches, sorting, and which charts each table gets.

const tables = JSON.parse(document.getElementById("charts").textContent);
const [rule, metric] = ["rule", "metric"].map((id) => document.getElementById(id));
const currentView = () => `${rule.value} ${metric.value}`;
const metricOf = (table) => (metric.value === "usual" ? table.usual : metric.value);
const isPercent = (table) => !table.unscaled.includes(metricOf(table));
const axisName = (table) => metricOf(table) + (isPercent(table) ? ", %" : "");
const cellAt = (row, setting) => new Map(row.cells).get(setting);

// A heading with its panels, or with the reason why there are none.
function block(title, caption, panels, otherwise, { key = "", large = false } = {}) {
  panels = panels.filter(Boolean);
  const words = [html("h3", {}, title), html("p", { class: "caption" }, panels.length ? caption : otherwise)];
  return panels.length ? [...words, key, html("div", { class: large ? "panels large" : "panels" }, ...panels)] : words;
}

function againstSetting(table) {
  const settings = [...table.settings].reverse();
  const series = table.rows.map((row, index) => ({
    name: row.label,
    index,
    points: settings.map((setting) => [setting, ...(cellAt(row, setting)?.scores[currentView()] ?? [])]),
  }));
  const panel = plot(`Test ${axisName(table)}`, table.axis, categoryScale(settings), series, { percent: isPercent(table) });
  const caption = "The table's means, with its \u00b1 as bars. The settings are evenly spaced.";
  return block(`Accuracy against ${table.axis}`, caption, [panel], "No scores.", { key: legend(table.rows), large: true });
}

function learningCurves(table, cells) {
  const drawn = cells.filter(({ cell }) => cell.curves);
  const panels = ["test", "train"].map((split) => {
    const series = drawn.map(({ name, index, cell: { curves } }) => ({
      name,
      index,
      points: curves.steps.map((step, k) => [step, curves[split][metricOf(table)]?.[k]]),
    }));
    const steps = linearScale([0, ...drawn.flatMap(({ cell }) => cell.curves.steps)]);
    return plot(`${split === "test" ? "Test" : "Training"} ${axisName(table)}`, "step of the last stage", steps, series, { percent: isPercent(table) });
  });
  const which = drawn.some(({ cell }) => cell.curves.draw) ? "each row's first finished draw" : "the default hyper-parameters";
  const caption = `The mean over trials, with ${which}.`;
  return block("Learning curves", caption, panels, "No finished run has this metric.", { key: legend(table.rows), large: true });
}

function groupMaps(cells) {
  const panels = cells.map(({ name, cell }) => cell.maps[rule.value] && heatMap(name, cell.classes, cell.contexts, cell.maps[rule.value]));
  const caption = "Test accuracy in percent at the selected checkpoint, as the mean over trials: a row a class, a column a context.";
  const otherwise = "This needs context labels, at most 2,500 groups, and the run folders themselves: exports leave these numbers out.";
  return block("Class \u00d7 context accuracy", caption, panels, otherwise);
}

function sensitivity(table, cells) {
  const split = table.searched_on[rule.value];
  const panels = cells.flatMap(({ name, index, cell: { search } }) =>
    Object.entries(search?.values ?? {}).map(([parameter, values]) => {
      const points = values.map((value, k) => [value, search.scores[split]?.[metricOf(table)]?.[k]]);
      return plot(`${name}: ${parameter}`, parameter, scaleFor(values), [{ name, index, points }], { joined: false, width: 340, percent: isPercent(table) });
    }),
  );
  const where = split === "val" ? "the validation split" : "held-out training data";
  const caption = `A dot a run: ${metricOf(table)}${isPercent(table) ? " in percent" : ""} on ${where}, at the run's best checkpoint there. The other searched values vary too.`;
  return block("Sensitivity to hyper-parameters", caption, panels, "Nothing was searched; launch with --n_hparams above 1.");
}

function drawCharts(table, holder) {
  const setting = table.settings[table.chosen ?? 0];
  const cells = table.rows.map((row, index) => ({ name: row.label, index, cell: cellAt(row, setting) })).filter(({ cell }) => cell);
  holder.querySelector(".overview").replaceChildren(...(table.axis ? againstSetting(table) : []));
  holder.querySelector(".details").replaceChildren(...learningCurves(table, cells), ...groupMaps(cells), ...sensitivity(table, cells));
}

function prepareCharts(table, holder) {
  const select = html("select", {}, ...table.settings.map((setting) => html("option", {}, setting)));
  select.addEventListener("change", () => {
    table.chosen = select.selectedIndex;
    drawCharts(table, holder);
  });
  const chooser = table.settings.length > 1 ? html("label", { class: "setting" }, "The charts below show the setting ", select) : "";
  holder.append(html("div", { class: "overview" }), chooser, html("div", { class: "details" }));
}

// Entries without a number stay last in either direction.
function sortTable(table, column, descending) {
  const body = table.tBodies[0];
  const isNumeric = [...body.rows].some((row) => "value" in row.cells[column].dataset);
  const order = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[column]);
    const sign = descending ? -1 : 1;
    if (!isNumeric) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    const [hasA, hasB] = ["value" in a.dataset, "value" in b.dataset];
    return hasA && hasB ? sign * (a.dataset.value - b.dataset.value) : hasB - hasA;
  };
  body.append(...[...body.rows].sort(order));
  for (const heading of table.tHead.rows[0].cells) heading.removeAttribute("aria-sort");
  table.tHead.rows[0].cells[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const [column, sorted] = [heading.cellIndex, heading.getAttribute("aria-sort")];
  const descending = sorted ? sorted === "ascending" : column > 0;
  // The same sheet in every view, so that it is still sorted after a switch.
  for (const table of document.querySelectorAll(`table[data-sheet="${heading.closest("table").dataset.sheet}"]`)) {
    if (column < table.tHead.rows[0].cells.length) sortTable(table, column, descending);
  }
});

const holders = document.querySelectorAll(".charts");
function showView() {
  for (const view of document.querySelectorAll("[data-view]")) view.hidden = view.dataset.view !== currentView();
  tables.forEach((table, k) => drawCharts(table, holders[k]));
}
tables.forEach((table, k) => prepareCharts(table, holders[k]));
for (const select of [rule, metric]) select.addEventListener("change", showView);
showView();
