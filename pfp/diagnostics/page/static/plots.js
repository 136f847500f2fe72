// A panel for each joint. Plotly draws the curves once; what moves with the step lies over them, and costs little.
"use strict";

const PLOT_MARGIN = { l: 46, r: 8, t: 4, b: 18 };
const MAX_DRAWN_STEPS = 1500;
const MIN_ZOOMED_STEPS = 16;
const SERIES_COLORS = ["recorded", "followed"];
const SVG = "http://www.w3.org/2000/svg";

// The least and the greatest finite value in some arrays.
function extent(arrays) {
  let low = Infinity;
  let high = -Infinity;
  for (const values of arrays) {
    for (const value of values) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return low <= high ? [low, high] : [0, 0];
}

// The curve from step `first` to `last`. Of a long one, each stretch keeps its extremes, so that no spike is lost.
function curve(values, first, last) {
  const stretch = Math.ceil((last - first + 1) / MAX_DRAWN_STEPS);
  const x = [];
  for (let start = first; start <= last; start += stretch) {
    let lowest = start;
    let highest = start;
    for (let step = start + 1; step < Math.min(start + stretch, last + 1); step++) {
      if (values[step] < values[lowest]) lowest = step;
      if (values[step] > values[highest]) highest = step;
    }
    x.push(...new Set([Math.min(lowest, highest), Math.max(lowest, highest)]));
  }
  return { x, y: x.map((step) => values[step]) };
}

// One entry of the chunks that a policy predicted at each step.
class Chunks {
  constructor(content, values, steps) {
    Object.assign(this, content, { values, steps });
  }

  at(step, length = this.offsets.length) {
    const x = this.offsets.slice(0, length).map((offset) => step + offset).filter((target) => target < this.steps);
    return { x, y: x.map((_, place) => this.values[step * this.offsets.length + place]) };
  }

  // The actions that a controller would have executed, with a gap after each chunk's.
  executedCurve(first, last) {
    const joined = { x: [], y: [] };
    const stride = this.period * Math.ceil((last - first + 1) / (2 * MAX_DRAWN_STEPS));
    for (let step = Math.max(0, first - (first % this.period) - this.period); step <= last; step += stride) {
      const { x, y } = this.at(step, this.executed);
      joined.x.push(...x, null);
      joined.y.push(...y, null);
    }
    return joined;
  }
}

class Panel {
  constructor(plots, description, series, chunks) {
    Object.assign(this, { plots, description, series, chunks });
    const { note } = description;
    this.labels = [...new Set(description.series.map((each) => each.label))];
    this.readouts = series.map((_, place) => element("span", { className: SERIES_COLORS[place] }));
    this.plot = element("div", { className: "plot" });
    this.cursor = element("div", { className: "cursor" });
    this.chunkLine = document.createElementNS(SVG, "polyline");
    const chunkLayer = document.createElementNS(SVG, "svg");
    chunkLayer.setAttribute("viewBox", "0 0 1 1");
    chunkLayer.setAttribute("preserveAspectRatio", "none");
    chunkLayer.append(this.chunkLine);

    const overlay = element("div", { className: "overlay" }, chunkLayer, this.cursor);
    overlay.style.inset = ["t", "r", "b", "l"].map((side) => `${PLOT_MARGIN[side]}px`).join(" ");
    overlay.onpointerdown = overlay.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      overlay.setPointerCapture(event.pointerId);
      const { left, width } = overlay.getBoundingClientRect();
      const [first, last] = plots.span;
      plots.onSeek(Math.round(first + (last - first) * clamp((event.clientX - left) / width, 0, 1)));
    };
    const beside = [...this.labels.slice(1), note].filter(Boolean).join(" · ");
    const name = element("span", { className: "name", title: `${this.labels[0]} ${beside}` });
    name.append(element("b", {}, this.labels[0]), " ", element("span", { className: "faint" }, beside));
    const caption = element("figcaption", {}, name, ...this.readouts);
    this.element = element("figure", { className: "panel" }, caption, element("div", {}, this.plot, overlay));
  }

  // Whether it shows one value, in this episode and in all others.
  get isConstant() {
    const [low, high] = extent([...this.series, this.description.bounds ?? []]);
    return this.description.bounds !== null && low === high;
  }

  draw() {
    const [first, last] = this.plots.span;
    const traces = this.series.map((values, place) => ({
      ...curve(values, first, last),
      mode: values.length > 1 ? "lines" : "markers",
      line: { color: themeColor(SERIES_COLORS[place]), width: 1.4 },
    }));
    traces.reverse(); // The targets lie on top.
    if (this.chunks) {
      const color = themeColor("predicted");
      const mode = this.chunks.executed > 1 ? "lines" : "markers";
      const style = { mode, line: { color, width: 1.2 }, marker: { color, size: 2.5 }, opacity: 0.75 };
      traces.push({ ...this.chunks.executedCurve(first, last), ...style });
    }
    const shared = byId("shared-scale").checked ? this.description.bounds : null;
    const [low, high] = extent([...traces.map((trace) => trace.y), shared ?? []]);
    const margin = 0.08 * (high - low || Math.abs(high) || 1);
    this.range = [low - margin, high + margin];

    const axis = { gridcolor: themeColor("grid"), zeroline: false, fixedrange: true, automargin: false };
    const layout = {
      width: this.plot.clientWidth,
      height: this.plot.clientHeight,
      margin: PLOT_MARGIN,
      xaxis: { ...axis, range: [first, Math.max(last, first + 1)], nticks: 6 },
      yaxis: { ...axis, range: [...this.range], nticks: 4, exponentformat: "e" },
      font: { size: 10, color: themeColor("faint") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      showlegend: false,
    };
    Plotly.react(this.plot, traces, layout, { staticPlot: true });
    this.setStep(this.plots.step);
  }

  setStep(step) {
    const [first, last] = this.plots.span;
    const [low, high] = this.range ?? extent(this.series);
    const share = (at) => (at - first) / Math.max(1, last - first);
    this.cursor.style.left = `${100 * share(step)}%`;
    this.series.forEach((values, place) => (this.readouts[place].textContent = formatted(values[step], high - low)));
    if (!this.chunks || !this.range) return;
    const { x, y } = this.chunks.at(step);
    const points = x.map((at, place) => [share(at), (high - y[place]) / (high - low)]);
    this.chunkLine.setAttribute("points", points.filter(([, height]) => Number.isFinite(height)).join(" "));
  }
}

class Plots {
  constructor(onSeek) {
    this.onSeek = onSeek;
    this.panels = [];
    this.step = 0;
    this.steps = 1;
    this.span = [0, 0];
    this.opened = new Map(); // By title, the groups that the user has opened or closed.
    this.inView = new Set();
    this.stale = new Set();
    this.watcher = new IntersectionObserver((changes) => this.#noteInView(changes), { root: byId("details") });
    new ResizeObserver(() => this.#noteWidth()).observe(byId("details"));
    byId("shared-scale").onchange = () => this.redraw();
    byId("plot-filter").oninput = () => this.#filter();
    byId("zoom-in").onclick = () => this.zoom(0.5);
    byId("zoom-out").onclick = () => this.zoom(2);
  }

  clear() {
    this.watcher.disconnect();
    for (const panel of this.panels) Plotly.purge(panel.plot);
    this.panels = [];
    this.inView.clear();
    this.stale.clear();
    byId("plots").replaceChildren();
    byId("legend").replaceChildren();
  }

  // `entry(column, index)` gives one entry's values, or null if its column cannot be read.
  show(dataset, steps, entry, chunks) {
    this.clear();
    this.steps = steps;
    this.span = [0, steps - 1];
    const predicted = chunks && unpack(chunks.values);
    const chunksOf = ({ column, entry: index }) => {
      const size = steps * chunks.offsets.length;
      return column === 0 ? new Chunks(chunks, predicted.subarray(index * size, (index + 1) * size), steps) : null;
    };
    for (const group of dataset.groups) {
      const panels = [];
      for (const description of group.panels) {
        const series = description.series.map((each) => entry(each.column, each.entry));
        if (!series[0]) continue;
        panels.push(new Panel(this, description, series.filter(Boolean), chunks && chunksOf(description.series[0])));
      }
      if (panels.length) byId("plots").append(this.#group(group, panels));
    }
    this.#legend(dataset, chunks);
    for (const panel of this.panels) this.watcher.observe(panel.element);
    this.#filter();
    this.redraw();
  }

  #group({ title, is_open: isOpen }, panels) {
    const constant = panels.filter((panel) => panel.isConstant);
    const moving = panels.filter((panel) => !constant.includes(panel));
    this.panels.push(...moving);
    const values = constant.map((panel) => `${panel.labels[0]} = ${formatted(panel.series[0][0])}`);
    const summary = element("summary", {}, title);
    const group = element("details", { open: this.opened.get(title) ?? isOpen }, summary);
    const className = moving.length > 3 ? "panels" : "panels few";
    summary.onclick = () => this.opened.set(title, !group.open);
    group.append(element("div", { className }, ...moving.map((panel) => panel.element)));
    if (values.length) group.append(element("p", { className: "faint" }, `Constant: ${values.join(", ")}`));
    return group;
  }

  #legend(dataset, chunks) {
    const follower = dataset.groups[0].panels.find((panel) => panel.series.length > 1)?.series[1];
    const key = (color, text) => element("span", { className: `key ${color}` }, text);
    if (follower || chunks) byId("legend").append(key("recorded", dataset.columns[0]));
    if (follower) byId("legend").append(key("followed", dataset.columns[follower.column]));
    if (!chunks) return;
    byId("legend").append(key("predicted", `predicted, ${chunks.executed} at a time`));
    byId("legend").append(key("predicted bold", "this step's chunk"));
  }

  #filter() {
    const word = byId("plot-filter").value.trim().toLowerCase();
    for (const { element: figure, labels, description } of this.panels) {
      figure.hidden = ![...labels, description.note].some((text) => text.toLowerCase().includes(word));
    }
    this.redraw();
  }

  #noteInView(changes) {
    for (const { target, isIntersecting } of changes) {
      const panel = this.panels.find((each) => each.element === target);
      if (panel && isIntersecting) this.inView.add(panel);
      else this.inView.delete(panel);
    }
    this.setStep(this.step);
    this.#drawSoon();
  }

  #noteWidth() {
    const width = byId("details").clientWidth;
    if (width && width !== this.width) this.redraw();
    this.width = width;
  }

  redraw() {
    this.stale = new Set(this.panels);
    this.#drawSoon();
  }

  // Only panels in view are drawn, and one at a time, so that keys and clicks get their turn.
  #drawSoon() {
    this.timer ??= setTimeout(() => {
      this.timer = null;
      const panel = this.panels.find((each) => this.inView.has(each) && this.stale.has(each) && each.plot.clientWidth);
      if (!panel) return;
      this.stale.delete(panel);
      panel.draw();
      this.#drawSoon();
    });
  }

  zoom(factor) {
    this.#showSteps(Math.round((this.span[1] - this.span[0]) * factor), 0.5);
  }

  // Show this many steps, with this share of them before the present one.
  #showSteps(count, shareBefore) {
    const width = Math.min(Math.max(count, MIN_ZOOMED_STEPS), this.steps - 1);
    const first = clamp(this.step - Math.round(width * shareBefore), 0, this.steps - 1 - width);
    this.span = [first, first + width];
    this.redraw();
  }

  setStep(step) {
    this.step = step;
    const [first, last] = this.span;
    if (this.panels.length && (step < first || step > last)) this.#showSteps(last - first, step < first ? 0.9 : 0.1);
    for (const panel of this.inView) panel.setStep(step);
  }
}
