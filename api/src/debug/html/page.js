// Draws the report: the verdict, a chart of SQNR along the network, a table of the layers, and the
// distribution of the chosen layer. Names come from users' files, so they only reach `textContent`.
"use strict";

const content = JSON.parse(byId("report").textContent);
const report = content.report;
const EXACT_DB = content.exact_db;
/** The findings, by the index of their layer. */
const culprits = new Map(report.findings.map((finding) => [finding.layer, finding]));
/** In each layer, `range` is that of the float values, and `grid` is the quantization range. */
const layers = report.layers.map((layer, index) => ({
  ...layer,
  ...content.distributions[index],
  index,
}));

const ROW_HEIGHT = 24;
const DRAWN_ROWS = 50;
const DRAWN_SAMPLES = 1000;

const COLUMNS = [
  { key: "index", heading: "#", format: String, title: "Order of execution" },
  { key: "name", heading: "Layer", format: String, title: "The layer's TensorFlow name" },
  { key: "op", heading: "Operator", format: String, title: "The TFLite operator" },
  {
    key: "sqnr_db",
    heading: "SQNR",
    format: decibels,
    title: "Signal-to-quantization-noise ratio in dB, with the error of all earlier layers",
  },
  {
    key: "alone_db",
    heading: "Alone",
    format: decibels,
    title: "SQNR of this layer on exact inputs",
  },
  {
    key: "weights_db",
    heading: "Weights",
    format: decibels,
    title: "SQNR with only the weights quantized",
  },
  {
    key: "clipping_db",
    heading: "Clipping",
    format: decibels,
    title: "SQNR with only the output clipped to its range",
  },
  {
    key: "rounding_db",
    heading: "Rounding",
    format: decibels,
    title: "SQNR with only the output rounded",
  },
  {
    key: "levels_used",
    heading: "Levels",
    format: String,
    title: "Integer values that the output takes",
  },
  {
    key: "output_db",
    heading: "Output",
    format: decibels,
    title: "SQNR of the model's output if only this layer were quantized",
  },
  {
    key: "gain_db",
    heading: "Gain",
    format: decibels,
    title: "What the model's output would gain if this layer had higher precision, in dB",
  },
];

/** The column that the table is sorted by. `sign` is 1 for ascending and -1 for descending. */
let order = { key: "index", sign: 1 };
/** The layers that match the search, in the table's order. */
let shown = layers;
let chosen = layers[report.findings[0]?.layer ?? 0];

// Text and elements.

function byId(id) {
  return document.getElementById(id);
}

function decibels(value) {
  return value >= EXACT_DB ? "exact" : value.toFixed(1);
}

function brief(value) {
  return Math.abs(value) >= 1e5 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

function add(parent, tag, text = "", properties = {}) {
  const element = document.createElement(tag);
  element.textContent = text;
  Object.assign(element, properties);
  return parent.appendChild(element);
}

/** Adds text in which names stand between backticks. */
function addSentences(parent, text) {
  for (const [index, piece] of text.split("`").entries()) {
    add(parent, index % 2 ? "code" : "span", piece);
  }
}

function showVerdict() {
  byId("subject").textContent = content.subject;
  addSentences(byId("summary"), report.verdict);
  for (const index of content.main_layers) {
    const finding = culprits.get(index);
    const percent = Math.floor(100 * finding.share);
    const item = add(byId("findings"), "li");
    add(item, "button", finding.name, { onclick: () => chooseAndReveal(layers[index]) });
    add(item, "span", ` (${percent}% of the error)`, { className: "muted" });
    addSentences(item, ` ${finding.explanation} `);
    add(item, "span", finding.advice, { className: "muted" });
  }
  byId("fix").hidden = !report.recipe;
  byId("recipe").textContent = report.recipe;
  byId("trial").textContent = content.trial;
}

/** Shows a classifier's accuracy, and the samples whose answer changed. */
function showAnswers() {
  byId("answers").hidden = !content.accuracy && !content.changed_heading;
  byId("accuracy").hidden = !content.accuracy;
  byId("accuracy").textContent = content.accuracy;
  addSentences(byId("changed-heading"), content.changed_heading ?? "No sample's answer changed");
  if (!content.changed_heading) return;
  const [headings, ...rows] = content.changed_table;
  for (const heading of headings) {
    add(byId("changed"), "b", heading);
  }
  for (const cell of rows.slice(0, DRAWN_SAMPLES).flat()) {
    add(byId("changed"), "span", cell);
  }
  if (rows.length > DRAWN_SAMPLES) {
    add(byId("answers"), "p", "The JSON report lists the rest.", { className: "muted" });
  }
}

// Charts.

function draw(svg, tag, attributes, text = "") {
  const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) {
    shape.setAttribute(name, value);
  }
  shape.textContent = text;
}

function label(svg, x, y, anchor, text) {
  draw(svg, "text", { x, y, "text-anchor": anchor }, text);
}

/** Empties a chart, and returns the functions that turn values into its pixel positions. */
function axes(svg, [xMin, xMax], [yMin, yMax], leftMargin) {
  svg.replaceChildren();
  const width = svg.clientWidth - leftMargin - 8;
  const height = svg.clientHeight - 26;
  return {
    width,
    x: (value) => leftMargin + (width * (value - xMin)) / (xMax - xMin || 1),
    y: (value) => 8 + (height * (yMax - value)) / (yMax - yMin || 1),
  };
}

/** The ends of the SQNR axis: multiples of 10 dB around all values that are not exact. */
function sqnrLimits() {
  let lowest = 0;
  let highest = 10;
  for (const db of layers.flatMap((layer) => [layer.sqnr_db, layer.alone_db])) {
    if (db < EXACT_DB) {
      lowest = Math.min(lowest, db);
      highest = Math.max(highest, db);
    }
  }
  return {
    low: Math.max(-20, 10 * Math.floor(lowest / 10)),
    high: Math.min(70, 10 * Math.ceil(highest / 10)),
  };
}

function drawSqnrAlongNetwork() {
  const svg = byId("along");
  const { low, high } = sqnrLimits();
  const last = layers.length - 1;
  const { x, y, width } = axes(svg, [-0.5, last + 0.5], [low, high], 30);
  for (let db = low; db <= high; db += 10) {
    draw(svg, "path", { class: "rule", d: `M${x(-0.5)} ${y(db)}h${width}` });
    label(svg, 24, y(db) + 4, "end", db);
  }
  label(svg, x(-0.5), y(low) + 15, "start", "input");
  label(svg, x(last + 0.5), y(low) + 15, "end", "output");

  function point(layer, db) {
    return `${x(layer.index)} ${y(clamp(db, low, high))}`;
  }
  // A dot is a line of length 0 with round ends, so that thousands of them make one element.
  function dots(someLayers) {
    return someLayers.map((layer) => `M${point(layer, layer.alone_db)}h0`).join("");
  }
  const inexact = layers.filter((layer) => layer.alone_db < EXACT_DB);
  const accumulated = layers.map((layer) => point(layer, layer.sqnr_db));
  const blamed = [...culprits.keys()].map((index) => layers[index]);
  draw(svg, "path", { class: "dots", d: dots(inexact) });
  draw(svg, "polyline", { class: "line", points: accumulated.join(" ") });
  draw(svg, "path", { class: "dots bad", d: dots(blamed) });
  draw(svg, "path", { class: "cursor", d: `M${x(chosen.index)} ${y(low)}V${y(high)}` });

  svg.onclick = (event) => {
    const index = Math.floor(((event.offsetX - x(-0.5)) / width) * layers.length);
    chooseAndReveal(layers[clamp(index, 0, last)]);
  };
}

/** Draws vertical bars, each of which is `{ x, from, to, isClipped }`. */
function drawBars(svg, bars, thickness) {
  for (const isClipped of [false, true]) {
    const ofThisColour = bars.filter((bar) => bar.isClipped === isClipped);
    const d = ofThisColour.map((bar) => `M${bar.x} ${bar.from}V${bar.to}`).join("");
    draw(svg, "path", { class: isClipped ? "bars bad" : "bars", "stroke-width": thickness, d });
  }
}

/** The range that covers both the layer's float values and its quantization range. */
function plottedRange({ range, grid }) {
  return grid ? [Math.min(range[0], grid[0]), Math.max(range[1], grid[1])] : range;
}

/** Whether values from `low` to `high` leave the quantization range by more than 1% of it. */
function isClipped({ grid }, low, high) {
  if (!grid) return false;
  const tolerance = (grid[1] - grid[0]) / 100;
  return low < grid[0] - tolerance || high > grid[1] + tolerance;
}

function drawHistogram(layer) {
  const svg = byId("histogram");
  const counts = layer.histogram;
  const [low, high] = layer.range;
  const binWidth = (high - low) / counts.length;
  const [from, to] = plottedRange(layer);
  const top = Math.log1p(Math.max(1, ...counts));
  const { x, y } = axes(svg, [from, to], [0, top], 8);
  if (layer.grid) {
    const [left, right] = layer.grid.map(x);
    const band = { x: left, y: y(top), width: right - left, height: y(0) - y(top) };
    draw(svg, "rect", { class: "band", ...band });
  }
  const bars = counts.map((count, bin) => {
    const centre = low + (bin + 0.5) * binWidth;
    return {
      x: x(centre),
      from: y(0),
      to: y(Math.log1p(count)),
      isClipped: isClipped(layer, centre, centre),
    };
  });
  drawBars(svg, bars, Math.max(1, 0.8 * (x(binWidth) - x(0))));
  label(svg, x(from), y(0) + 15, "start", brief(from));
  label(svg, x(to), y(0) + 15, "end", brief(to));
}

function drawChannels(layer) {
  const svg = byId("channels");
  const count = layer.channel_ranges.length;
  const [from, to] = plottedRange(layer);
  const { x, y, width } = axes(svg, [0, count], [from, to], 48);
  if (layer.grid) {
    const [bottom, top] = layer.grid.map(y);
    draw(svg, "rect", { class: "band", x: x(0), y: top, width, height: bottom - top });
  }
  const bars = layer.channel_ranges.map(([low, high], index) => ({
    x: x(index + 0.5),
    from: y(low) + 0.5,
    to: y(high) - 0.5,
    isClipped: isClipped(layer, low, high),
  }));
  drawBars(svg, bars, Math.min(12, (0.7 * width) / count));
  label(svg, 43, y(to) + 4, "end", brief(to));
  label(svg, 43, y(from) + 4, "end", brief(from));

  const channelsPerBar = Math.ceil(layer.channels / count);
  const grouping = channelsPerBar > 1 ? `, ${channelsPerBar} to a bar` : "";
  label(svg, x(count), y(from) + 15, "end", `${layer.channels} channels${grouping}`);
}

// The chosen layer.

function describeRange(range) {
  return range.map(brief).join(" to ");
}

function describeLayer(layer) {
  const values = `${layer.op}, ${layer.type}. Values from ${describeRange(layer.range)}`;
  if (!layer.grid) return `${values}.`;
  const levels = layer.levels_used === 1 ? "1 level" : `${layer.levels_used} levels`;
  const clipped = `${brief(100 * layer.clipped)}% clipped`;
  return `${values}, quantized from ${describeRange(layer.grid)}: ${levels} in use, ${clipped}.`;
}

function choose(layer) {
  chosen = layer;
  drawRows();
  byId("chosen").textContent = layer.name;
  byId("facts").textContent = describeLayer(layer);
  byId("blame").replaceChildren();
  addSentences(byId("blame"), culprits.get(layer.index)?.explanation ?? "");
  drawSqnrAlongNetwork();
  drawHistogram(layer);
  drawChannels(layer);
}

/** Also scrolls the table, so that the layer's row has five others above it. */
function chooseAndReveal(layer) {
  if (shown.includes(layer)) {
    byId("scroller").scrollTop = (shown.indexOf(layer) - 5) * ROW_HEIGHT;
  }
  choose(layer);
}

// The table.

function addRow(layer) {
  const row = add(byId("rows"), "tr", "", { title: layer.name, onclick: () => choose(layer) });
  row.classList.toggle("culprit", culprits.has(layer.index));
  row.classList.toggle("chosen", layer === chosen);
  for (const { key, format } of COLUMNS) {
    const cell = add(row, "td");
    if (key === "name") {
      // The cell runs right to left, to cut a long name at its start. `bdi` keeps the name's order.
      add(cell, "bdi", layer.name, { dir: "ltr" });
    } else if (layer[key] !== null) {
      cell.textContent = format(layer[key]);
    }
  }
}

function addSpacer(rows) {
  add(byId("rows"), "tr").style.height = `${rows * ROW_HEIGHT}px`;
}

/** Only the rows in view exist, between two spacers, as browsers lay out long tables slowly. */
function drawRows() {
  const firstInView = Math.floor(byId("scroller").scrollTop / ROW_HEIGHT);
  const first = clamp(firstInView - 10, 0, shown.length - DRAWN_ROWS);
  const drawn = shown.slice(first, first + DRAWN_ROWS);
  byId("rows").replaceChildren();
  addSpacer(first);
  drawn.forEach(addRow);
  addSpacer(shown.length - first - drawn.length);
}

/** Layers without a value in the sorted column come last, in either direction. */
function compareLayers(a, b) {
  const left = a[order.key];
  const right = b[order.key];
  if (left === right) return 0;
  if (left === null) return 1;
  if (right === null) return -1;
  return left > right ? order.sign : -order.sign;
}

function searchAndSort() {
  const wanted = byId("search").value.toLowerCase();
  shown = layers.filter((layer) => `${layer.name} ${layer.op}`.toLowerCase().includes(wanted));
  shown.sort(compareLayers);
  byId("shown").textContent = `${shown.length} of ${layers.length} layers`;
  byId("scroller").scrollTop = 0;
  drawRows();
}

function sortBy(key, headingCell) {
  if (key === order.key) {
    order.sign = -order.sign;
  } else {
    // The first click puts the worst layers on top: the lowest SQNR, or the highest gain.
    order = { key, sign: key === "gain_db" ? -1 : 1 };
  }
  for (const cell of byId("headings").children) {
    cell.ariaSort = null;
  }
  headingCell.ariaSort = order.sign > 0 ? "ascending" : "descending";
  searchAndSort();
}

function moveWithArrowKeys(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const next = step && shown[shown.indexOf(chosen) + step];
  if (next) {
    event.preventDefault();
    chooseAndReveal(next);
  }
}

function buildTable() {
  for (const { key, heading, title } of COLUMNS) {
    const cell = add(byId("headings"), "th", "", { title });
    add(cell, "button", heading, { onclick: () => sortBy(key, cell) });
  }
  byId("search").oninput = searchAndSort;
  byId("scroller").onscroll = drawRows;
  byId("scroller").onkeydown = moveWithArrowKeys;
  searchAndSort();
}

showVerdict();
showAnswers();
buildTable();
if (chosen) {
  chooseAndReveal(chosen);
  window.onresize = () => choose(chosen);
}
