// The view, which lives in the link, and the controls that change it. No number is worked out here.

const main = document.querySelector("main");
const switches = { rule: byId("rule"), metric: byId("metric") };
const defaults = { rule: switches.rule.value, metric: switches.metric.value };
const EXTENSIONS = { latex: "tex", markdown: "md", csv: "csv" };
const unpacked = new Map();
const openFolds = new Set();
const inPlace = { answer: byId("sheets").dataset.view, sheets: `0 ${byId("sheets").dataset.view}` };
let link = new URLSearchParams(location.hash.slice(1));
let [current, drawn, turn, drawnWidth] = [null, [], 0, 0];

async function unpack(name) {
  const bytes = Uint8Array.from(atob(packed[name]), (letter) => letter.charCodeAt(0));
  unpacked.set(name, await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
}

// What the link asks for, with the default in place of anything that this page lacks.
function chosen() {
  const option = (name) => ([...switches[name].options].some((one) => one.value === link.get(name)) ? link.get(name) : defaults[name]);
  const position = Math.max(0, about.tables.findIndex((table) => table.title === link.get("dataset")));
  const table = about.tables[position];
  return { rule: option("rule"), metric: option("metric"), position, table, setting: Math.max(0, table.settings.indexOf(link.get("setting"))) };
}

function remember(name, ...values) {
  link.delete(name);
  for (const value of values) link.append(name, value);
  history.replaceState(null, "", `#${link}`);
}

// A new entry in the history, so that Back returns to the view before.
function leave() {
  history.pushState(null, "", `#${link}`);
}

function change(name, ...values) {
  leave();
  remember(name, ...values);
  show();
}

// The markup comes from this page's own templates, which escaped every name.
function place(part, holder, key, markup) {
  if (inPlace[part] === key) return;
  inPlace[part] = key;
  holder.innerHTML = markup;
  for (const fold of holder.querySelectorAll("[data-fold]")) fold.open = openFolds.has(fold.dataset.fold);
}

async function show({ scroll = false } = {}) {
  const own = ++turn;
  const { rule, metric, position, table, setting } = chosen();
  main.ariaBusy = "true";
  [switches.rule.value, switches.metric.value, byId("dataset").selectedIndex] = [rule, metric, position];
  for (const name of ["answers", String(position)]) if (!unpacked.has(name)) await unpack(name);
  if (own !== turn) return;
  const [key, { views, pool, winners }] = [`${rule} ${metric}`, unpacked.get(String(position))];
  const picked = link.has("method") ? link.getAll("method").filter((name) => table.methods.includes(name)) : views[key].leaders[setting];
  // While there are colours enough, a method has the same one in every view.
  const exports = { ...views[key].exports, ...winners[rule].exports };
  current = { ...views[key], exports, table, picked, order: table.methods.length <= colours().length ? table.methods : picked };
  byId("sheets").dataset.view = key;
  place("answer", byId("answer-view"), key, unpacked.get("answers")[key]);
  place("sheets", byId("sheets"), `${position} ${key}`, current.html + winners[rule].html);
  sortSheets();
  showChoices(table, setting, picked);
  const frames = placeFigures(table.settings[setting], picked, pool);
  if (scroll) byId(link.get("at"))?.scrollIntoView();
  const distance = ({ node }) => Math.abs(node.getBoundingClientRect().top - innerHeight / 3);
  for (const { draw } of frames.sort((a, b) => distance(a) - distance(b))) {
    await new Promise((resume) => setTimeout(resume)); // the controls answer between two figures
    if (own !== turn) return;
    drawn.push(await draw());
  }
  if (own !== turn) return;
  if (scroll && !hasInteracted) byId(link.get("at"))?.scrollIntoView();
  main.ariaBusy = "false";
}

function showChoices(table, setting, picked) {
  if (inPlace.choices !== table) {
    inPlace.choices = table;
    byId("setting").replaceChildren(...table.settings.map((name) => element("option", {}, name)));
    byId("setting").parentElement.hidden = table.settings.length < 2;
    byId("methods").replaceChildren(...table.methods.map((name) => element("label", {}, element("input", { type: "checkbox", value: name }), name)));
  }
  byId("setting").selectedIndex = setting;
  byId("no-methods").hidden = picked.length > 0;
  for (const box of byId("methods").querySelectorAll("input")) {
    box.checked = picked.includes(box.value);
    box.style.accentColor = colours()[current.order.indexOf(box.value) % colours().length] ?? "";
  }
}

function placeFigures(setting, picked, pool) {
  read(null);
  for (const result of drawn.splice(0)) result.finalize();
  drawnWidth = byId("charts").clientWidth;
  return [...document.querySelectorAll("[data-kind]")].flatMap((part) => {
    const kind = part.dataset.kind;
    const figures = current.figures.filter((figure) => figure.kind === kind && [null, setting].includes(figure.setting));
    const filled = figures.map((figure) => [figure, rowsOf(figure, current, pool)]).filter(([, rows]) => rows.length);
    // The test curves, which come first, have a line to themselves.
    const sharing = (k) => (kind === "curves" ? (k ? filled.length - 1 : 1) : kind === "hparams" ? 3 : filled.length);
    const caption = (figure) => pool[figure.words[["groups", "hparams"].includes(kind) ? "topic" : "title"]];
    const frames = filled.map(([figure, rows], k) => frame(figure, specOf(figure, rows, pool), caption(figure), drawnWidth, sharing(k)));
    const lacking = picked.filter((name) => !figures.some((figure) => figure.series.some(([label]) => label === name)));
    part.hidden = !frames.length && (["settings", "ranks"].includes(kind) || !picked.length);
    part.querySelector(".about").hidden = !frames.length;
    const failed = lacking.filter((name) => current.failed.includes(name));
    const nothing = frames.length ? `Nothing to show for ${lacking.join(", ")}.` : "Nothing to show.";
    part.querySelector(".absent").hidden = !lacking.length;
    part.querySelector(".absent span").textContent = nothing + (failed.length ? ` The runs of ${failed.join(", ")} failed or diverged.` : "");
    part.querySelector(".why").hidden = failed.length === lacking.length;
    part.querySelector(".figures").replaceChildren(...frames.map(({ node }) => node));
    return frames;
  });
}

// The link holds `sort=SHEET.COLUMN.DIRECTION`. Entries without a number stay last in either direction.
function sortSheets() {
  for (const [key, column, direction] of link.getAll("sort").map((text) => text.split("."))) {
    const table = [...document.querySelectorAll(".sheet")].find((sheet) => sheet.dataset.key === key)?.querySelector("table");
    const heading = table?.tHead.rows[0].cells[Number(column)];
    if (!heading) continue;
    const [rows, sign] = [[...table.tBodies[0].rows], direction === "descending" ? -1 : 1];
    const isNumeric = rows.some((row) => "value" in row.cells[heading.cellIndex].dataset);
    rows.sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      if (!isNumeric) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
      const [hasA, hasB] = ["value" in a.dataset, "value" in b.dataset];
      return hasA && hasB ? sign * (a.dataset.value - b.dataset.value) : hasB - hasA;
    });
    table.tBodies[0].append(...rows);
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign < 0 ? "descending" : "ascending";
  }
}

function sortBy(heading) {
  const key = heading.closest(".sheet").dataset.key;
  const isLowBest = heading.textContent === "mean rank" || (key !== "cost" && heading.closest("table").dataset.sign < 0);
  const descending = heading.ariaSort ? heading.ariaSort === "ascending" : heading.cellIndex > 0 && !isLowBest;
  const others = link.getAll("sort").filter((text) => !text.startsWith(`${key}.`));
  remember("sort", ...others, `${key}.${heading.cellIndex}.${descending ? "descending" : "ascending"}`);
  sortSheets();
}

function goTo(id) {
  leave();
  remember("at", id);
  byId(id).focus({ preventScroll: true });
  byId(id).scrollIntoView();
}

let toastTimer;
function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 4000);
}

// Each line comes with the number of its row, or null. A table that is set in several parts has a row once in each.
function inScreenOrder(lines, sheet) {
  const order = [...sheet.querySelectorAll("tr:has(:checked)")].map((row) => Number(row.dataset.row));
  const [waiting, size] = [Map.groupBy(lines, ([, row]) => row), sheet.querySelectorAll("tr[data-row]").length];
  let slot = 0;
  const placed = lines.flatMap((line) => (line[1] === null ? [line] : (waiting.get(order[slot++ % size])?.splice(0, 1) ?? [])));
  return placed.map(([text]) => `${text}\n`).join("");
}

async function exportSheet(button) {
  if (!current) await show();
  const [key, format] = [button.closest(".sheet").dataset.key, button.dataset.copy ?? button.dataset.download];
  const text = inScreenOrder(current.exports[key][format], button.closest(".sheet"));
  if (button.dataset.download) return download(`${current.stem}-${key}.${EXTENSIONS[format]}`, new Blob([text], { type: "text/plain" }));
  try {
    await navigator.clipboard.writeText(text);
    toast(`Copied as ${button.textContent}.`);
  } catch {
    toast("This browser does not let the page copy; use Download.");
  }
}

const CLICKS = {
  "th button": (button) => sortBy(button.parentElement),
  "[data-copy], [data-download]": exportSheet,
  "[data-at]": (anchor) => goTo(anchor.dataset.at),
  "[data-dataset]": (anchor) => {
    goTo("tables");
    remember("dataset", about.tables[anchor.dataset.dataset].title);
    show();
  },
  "[data-pick=leaders]": () => change("method"),
  "[data-pick=all]": () => change("method", ...chosen().table.methods),
  "[data-pick=none]": () => change("method", ""),
};
document.addEventListener("click", (event) => {
  for (const [selector, act] of Object.entries(CLICKS)) {
    const target = event.target.closest(selector);
    if (!target) continue;
    event.preventDefault();
    act(target);
  }
});

for (const [name, select] of Object.entries(switches)) select.onchange = () => change(name, select.value);
byId("dataset").onchange = ({ target }) => change("dataset", about.tables[target.selectedIndex].title);
byId("setting").onchange = ({ target }) => change("setting", chosen().table.settings[target.selectedIndex]);
byId("methods").onchange = ({ target }) => {
  // Methods that were picked on another data set stay picked.
  const others = (link.has("method") ? link.getAll("method") : current.picked).filter((name) => name && name !== target.value);
  change("method", ...(target.checked ? [...others, target.value] : others.length ? others : [""]));
};
document.addEventListener("toggle", ({ target }) => openFolds[target.open ? "add" : "delete"](target.dataset.fold), true);

let hasInteracted = false;
for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, () => (hasInteracted = true), { passive: true });
// The link follows the reader, so that it opens where it was copied.
addEventListener("scrollend", () => {
  const places = [...document.querySelectorAll("section[id], .sheet[id], [data-kind]:not([hidden]) > h3")];
  const place = places.findLast((node) => node.getBoundingClientRect().top < innerHeight / 3);
  if (hasInteracted && place) remember("at", place.id);
});
addEventListener("hashchange", () => {
  link = new URLSearchParams(location.hash.slice(1));
  show({ scroll: true });
});
let resizeTimer;
addEventListener("resize", () => {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(() => byId("charts").clientWidth === drawnWidth || show(), 200);
});
dark.addEventListener("change", () => show());
show({ scroll: performance.getEntriesByType("navigation")[0]?.type !== "reload" });
