"use strict";
// Small SVG charts. Every name reaches the page as a text node, never as markup.

const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
const DASHES = ["", "6 3", "2 2"];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, anchor, text, more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "middle", ...more }, text);
const shortened = (name) => (name.length > 13 ? name.slice(0, 12) + "\u2026" : name);
const numberText = (value) => (value && Math.abs(value) < 0.001 ? value.toExponential(0) : String(+value.toPrecision(6)));

function pen(index) {
  const dash = DASHES[Math.floor(index / COLOURS.length) % DASHES.length];
  return { stroke: COLOURS[index % COLOURS.length], "stroke-dasharray": dash, "stroke-width": 1.8, fill: "none" };
}

function legend(rows) {
  const key = (index) => svg("svg", { viewBox: "0 0 26 10" }, svg("path", { d: "M0 5H26", ...pen(index), "stroke-width": 3 }));
  return html("div", { class: "legend" }, ...rows.map((row, index) => html("span", {}, key(index), row.label)));
}

// A scale has `place`, from a value to the interval from 0 to 1, and `ticks`, as pairs of a value and its text.

function linearScale(values) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (low === high) [low, high] = [low - 1, high + 1];
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 5);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, k) => (first + k) * step);
  return { place: (value) => (value / step - first) / (last - first), ticks: ticks.map((t) => [t, numberText(t)]) };
}

function categoryScale(names) {
  return { place: (name) => (names.indexOf(name) + 0.5) / names.length, ticks: names.map((n) => [n, shortened(String(n))]) };
}

// A default of zero, as for weight decay, gets a place of its own to the left of the logarithmic part.
function logScale(values) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const [low, high] = [Math.floor(Math.min(...powers)), Math.ceil(Math.max(...powers))];
  const start = values.includes(0) ? low - 1 : low;
  const ticks = Array.from({ length: high - low + 1 }, (_, k) => [10 ** (low + k), numberText(10 ** (low + k))]);
  const place = (value) => (value ? (Math.log10(value) - start) / (high - start) : 0);
  return { place, ticks: start < low ? [[0, "0"], ...ticks] : ticks };
}

function scaleFor(values) {
  if (values.some((value) => typeof value !== "number")) return categoryScale([...new Set(values)].sort());
  const positive = values.filter((value) => value > 0);
  const isWide = Math.min(...values) >= 0 && Math.max(...positive) > 10 * Math.min(...positive);
  return isWide ? logScale(values) : linearScale(values);
}

// Each series has a name, the index of its pen, and points [x, y, spread].
function plot(title, xName, x, series, { joined = true, width = 480, percent = true } = {}) {
  series = series.map((one) => ({ ...one, points: one.points.filter((point) => typeof point[1] === "number") }));
  const ends = series.flatMap((one) => one.points.flatMap(([, value, spread]) => [value - (spread ?? 0), value + (spread ?? 0)]));
  if (!ends.length) return null;
  width = Math.max(300, Math.min(width, document.body.clientWidth - 32));
  const y = linearScale(percent && series.every((one) => one.points.every(([, value]) => value >= 0 && value <= 100)) ? ends.map((end) => Math.min(Math.max(end, 0), 100)) : ends);
  const [left, right, top, bottom] = [36, width - 20, 10, width * 0.55];
  const across = (value) => left + x.place(value) * (right - left);
  const up = (value) => bottom - y.place(value) * (bottom - top);
  const picture = svg("svg", { viewBox: `0 0 ${width} ${bottom + 40}`, role: "img", "aria-label": title });
  for (const [value, text] of y.ticks) {
    picture.append(svg("path", { d: `M${left} ${up(value)}H${right}`, stroke: "#e2e6ec" }), label(left - 6, up(value), "end", text));
  }
  for (const [value, text] of x.ticks) {
    picture.append(svg("path", { d: `M${across(value)} ${bottom}v4`, stroke: "#98a1b0" }), label(across(value), bottom + 13, "middle", text));
  }
  picture.append(label((left + right) / 2, bottom + 31, "middle", xName));
  for (const { name, index, points } of series.filter((one) => one.points.length)) {
    const { stroke } = pen(index);
    if (joined) picture.append(svg("polyline", { points: points.map(([a, b]) => `${across(a)},${up(b)}`).join(" "), ...pen(index) }));
    for (const [a, b, spread] of points) {
      if (spread) picture.append(svg("path", { d: `M${across(a)} ${up(b - spread)}V${up(b + spread)}`, stroke }));
      const dot = { cx: across(a), cy: up(b), r: joined ? 2.3 : 3, fill: stroke, opacity: joined ? 1 : 0.7 };
      picture.append(svg("circle", dot, svg("title", {}, `${name} at ${a}: ${percent ? b.toFixed(1) : numberText(b)}`)));
    }
  }
  return html("figure", {}, html("figcaption", {}, title), picture);
}

function heatMap(title, classes, contexts, values) {
  const used = contexts.map((_, k) => k).filter((k) => values.some((row) => row[k] !== null));
  const room = (names) => Math.max(...names.map((name) => shortened(name).length));
  const left = 10 + 6.5 * room(classes);
  const [wide, high] = [Math.max(Math.min((320 - left) / used.length, 60), 20), classes.length > 20 ? 14 : 24];
  const bottom = high * classes.length;
  const size = `${Math.max(left + wide * used.length, 320)} ${bottom + 14 + 6.5 * room(used.map((k) => contexts[k]))}`;
  const picture = svg("svg", { viewBox: `0 0 ${size}`, role: "img", "aria-label": title });
  classes.forEach((name, i) => {
    picture.append(label(left - 5, (i + 0.5) * high, "end", shortened(name)));
    used.forEach((k, j) => {
      const value = values[i][k];
      if (value === null) return;
      const square = { x: left + j * wide, y: i * high, width: wide - 1, height: high - 1, fill: `hsl(208 65% ${97 - 0.78 * value}%)` };
      const ink = { fill: value > 60 ? "#fff" : "#1c2330", "font-size": 10, "pointer-events": "none" };
      picture.append(svg("rect", square, svg("title", {}, `${name} in ${contexts[k]}: ${value}`)));
      picture.append(label(left + (j + 0.5) * wide, (i + 0.5) * high, "middle", value.toFixed(0), ink));
    });
  });
  used.forEach((k, j) => {
    picture.append(label(0, 0, "end", shortened(contexts[k]), { transform: `translate(${left + (j + 0.5) * wide} ${bottom + 5}) rotate(-90)` }));
  });
  return html("figure", {}, html("figcaption", {}, title), picture);
}
