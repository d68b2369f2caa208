// Showing the figures with Vega-Lite, reading values from them, and saving them. Names enter the page only as text.

const { about, packed } = JSON.parse(document.getElementById("about").textContent);
const byId = (id) => document.getElementById(id);
const dark = matchMedia("(prefers-color-scheme: dark)");
const theme = () => about.themes[dark.matches ? "dark" : "light"];
const ERRORS_ONLY = 1;
const GAP = 24;
const AXES_HEIGHT = 48;
const [LETTER, LEAST_PLOT] = [7, 200];
// The narrowest that two figures of a kind may get by standing side by side.
const SHARED_WIDTH = { ranking: 520, curves: 480, hparams: 330 };

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function download(name, blob) {
  const link = element("a", { download: name, href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const colours = () => theme().range.category.slice(1);

// As ChartData.rows does in Python.
function rowsOf(figure, { picked, order }, pool) {
  const series = figure.series.filter(([label]) => figure.drawing === "ranking" || picked.includes(label));
  return series.flatMap(([label, parts]) =>
    parts.flatMap((part) =>
      pool[part.mean].map((_, k) => {
        const fields = Object.entries(part).map(([name, at]) => [name, Array.isArray(pool[at]) ? pool[at][k] : pool[at]]);
        return { ...Object.fromEntries(fields), slot: picked.includes(label) ? order.indexOf(label) : -1 };
      }),
    ),
  );
}

// The figure as a file has it.
function specOf(figure, rows, pool) {
  const filled = (_, value) => (typeof value === "string" && value[0] === "@" ? pool[figure.words[value.slice(1)]] : value);
  const spec = JSON.parse(JSON.stringify(about.drawings[figure.drawing]), filled);
  const height = Math.max(figure.height, figure.row_height * new Set(rows.map((row) => row.method)).size);
  return { ...spec, width: figure.width, height, datasets: { rows }, config: about.themes.light };
}

// `ast` interprets expressions, since the page's policy forbids eval. Vega would warn of every layer that has no rows.
const OPTIONS = { renderer: "svg", ast: true, logLevel: ERRORS_ONLY, actions: false, defaultStyle: false, tooltip: () => {} };
const embed = (holder, spec) => vegaEmbed(holder, structuredClone(spec), OPTIONS);

async function save(spec, name, format) {
  const { view, finalize } = await embed(element("div"), spec);
  if (format === "svg") download(`${name}.svg`, new Blob([await view.toSVG()], { type: "image/svg+xml" }));
  else (await view.toCanvas(2)).toBlob((blob) => download(`${name}.png`, blob));
  finalize();
}

// The figure's place on the page, and the function that draws into it.
function frame(figure, spec, topic, room, count) {
  const columns = Math.max(1, Math.min(count, Math.floor((room + GAP) / ((SHARED_WIDTH[figure.kind] ?? room) + GAP))));
  const share = Math.floor((room - GAP * (columns - 1)) / columns);
  // Names are never cut, since their ends tell them apart. A long one makes the chart scroll.
  const longest = figure.kind === "groups" ? 0 : spec.datasets.rows.reduce((most, row) => Math.max(most, row.method.length), 0);
  const width = Math.max(Math.min(share, figure.widest), figure.narrowest, LETTER * longest + LEAST_PLOT * (figure.kind !== "groups"));
  const title = spec.title.text;
  const buttons = ["SVG", "PNG"].map((name) =>
    element("button", { type: "button", ariaLabel: `Save ${name}: ${title}`, onclick: () => save(spec, figure.stem, name.toLowerCase()) }, name),
  );
  const canvas = element("div", { ariaHidden: "true" });
  const plot = element("div", { className: "scroll plot", tabIndex: 0, role: "group", ariaLabel: `${title}. Arrow keys read its values.` }, canvas);
  const caption = element("figcaption", {}, element("span", {}, topic), element("div", { className: "tools" }, element("span", {}, ...buttons)));
  const node = element("figure", {}, caption, plot);
  node.style.width = `${width}px`;
  plot.style.minHeight = `${spec.height + AXES_HEIGHT}px`;
  const config = structuredClone(theme());
  config.axis.labelLimit = figure.kind === "groups" ? 130 : 0;
  const fitted = { ...spec, title: undefined, width, config, autosize: { type: "fit-x", contains: "padding" } };
  return { node, draw: () => embed(canvas, fitted) };
}

// One way to read a value serves the mouse, a finger and the keyboard: the nearest mark, or the next.
const marksOf = (plot) => [...plot.querySelectorAll("path")].filter((path) => path.__data__?.tooltip);
let readMark = null;

// Where lines cross, those of other methods fade while one is read.
function fadeOthers(mark) {
  for (const node of document.querySelectorAll(".faded")) node.classList.remove("faded");
  const plot = mark?.closest(":is([data-kind=curves], [data-kind=settings], [data-kind=budget]) .plot");
  for (const node of plot?.querySelectorAll("path, line, text") ?? []) {
    const method = node.__data__?.datum?.method;
    if (method !== undefined && method !== mark.__data__.datum.method) node.classList.add("faded");
  }
}

function read(mark) {
  const [tip, ring] = [byId("tip"), byId("ring")];
  if (mark !== readMark) fadeOthers(mark);
  readMark = mark;
  ring.hidden = !mark;
  tip.textContent = mark?.__data__.tooltip ?? "";
  tip.style.left = "0";
  if (!mark) return;
  const box = mark.getBoundingClientRect();
  const left = Math.min(box.x + box.width / 2 - tip.offsetWidth / 2, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const pixels = (sides) => Object.fromEntries(Object.entries(sides).map(([side, value]) => [side, `${value}px`]));
  Object.assign(ring.style, pixels({ left: box.x - 4, top: box.y + scrollY - 4, width: box.width + 8, height: box.height + 8 }));
  Object.assign(tip.style, pixels({ left: Math.max(left, 8), top: box.y + scrollY - tip.offsetHeight - 10 }));
}

function readNearest(event) {
  const plot = event.target.closest?.(".plot");
  if (!plot) return read(null);
  let [nearest, least] = [null, 60];
  for (const mark of marksOf(plot)) {
    const box = mark.getBoundingClientRect();
    const distance = Math.hypot(box.x + box.width / 2 - event.clientX, box.y + box.height / 2 - event.clientY);
    if (distance <= least + 0.01) [nearest, least] = [mark, distance]; // of two in one place, the one drawn on top
  }
  read(nearest);
}

// Left and right go through the marks; up and down go to the first mark of another method, or of another class.
function readNext(event) {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") read(null);
  if (!step || !event.target.matches(".plot")) return;
  event.preventDefault();
  const marks = marksOf(event.target);
  const rowOf = (mark) => mark && `${mark.__data__.datum.method} ${mark.__data__.datum.i}`;
  const isVertical = ["ArrowDown", "ArrowUp"].includes(event.key);
  const stops = marks.filter((mark, k) => !isVertical || mark === readMark || rowOf(mark) !== rowOf(marks[k - 1]));
  const next = stops.at(stops.includes(readMark) ? (stops.indexOf(readMark) + step) % stops.length : 0);
  next?.scrollIntoView({ block: "nearest", inline: "nearest" });
  read(next ?? null);
}

document.addEventListener("pointermove", (event) => event.pointerType === "touch" || readNearest(event));
document.addEventListener("click", readNearest);
document.addEventListener("keydown", readNext);
document.addEventListener("focusout", () => read(null));
