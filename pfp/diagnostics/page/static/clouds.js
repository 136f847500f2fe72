// A point cloud that can be turned, with the crop box and the robot's path.
"use strict";

const CLOUD_LEVELS = 2 ** 16 - 1;
const FIRST_VIEW = { eye: { x: 1.3, y: -1, z: 0.8 }, center: { x: 0, y: 0, z: -0.1 }, up: { x: 0, y: 0, z: 1 } };
const cloudViews = new Map(); // By column, so that the next episode is seen from the same side.

const perAxis = (make) => ({ x: make(0), y: make(1), z: make(2) });

// The twelve edges of a box, as one line through its corners, whose bits say which end of each axis they are at.
function boxLine(box) {
  const corners = [0, 1, 3, 2, 0, 4, 5, 1, 5, 7, 3, 7, 6, 2, 6, 4];
  return perAxis((axis) => corners.map((corner) => box[axis + 3 * ((corner >> axis) & 1)]));
}

class Cloud {
  // `path` holds the robot's x, y and z at each step, or is null.
  constructor(name, content, path, tile) {
    this.name = name;
    this.content = content;
    this.path = content.isInCameraFrame ? null : path;
    this.levels = unpack(content.levels);
    this.colors = content.colors && unpack(content.colors);
    this.ends = unpack(content.ends);
    this.step = 0;
    this.plot = element("div", { className: "cloud" });
    tile.classList.add("turnable");
    tile.prepend(this.plot);
    this.#draw();
    const keepView = (change) => change["scene.camera"] && cloudViews.set(name, change["scene.camera"]);
    this.plot.on("plotly_relayouting", keepView);
    this.plot.on("plotly_relayout", keepView);
    // Plotly ignores a drag for half a second after each drawing, so the next one waits for the drag's end.
    this.plot.addEventListener("pointerdown", () => {
      this.isDragged = true;
      const drag = new AbortController();
      const end = () => {
        drag.abort();
        this.isDragged = false;
        this.#drawSoon();
      };
      for (const type of ["pointerup", "pointercancel"]) addEventListener(type, end, { signal: drag.signal });
    });
    this.resizing = new ResizeObserver(() => this.plot.offsetParent && Plotly.Plots.resize(this.plot));
    this.resizing.observe(tile);
  }

  // A step that comes while the last is being drawn replaces it, so that a slow machine drops frames.
  setStep(step) {
    if (step === this.step) return;
    this.step = step;
    this.#drawSoon();
  }

  #drawSoon() {
    this.request ??= requestAnimationFrame(() => {
      this.request = null;
      if (!this.isDragged) this.#draw();
    });
  }

  #points() {
    const { low, high } = this.content;
    const first = this.step ? this.ends[this.step - 1] : 0;
    const length = this.ends[this.step] - first;
    const points = perAxis((axis) => {
      const unit = (high[axis] - low[axis]) / CLOUD_LEVELS;
      return Array.from({ length }, (_, point) => low[axis] + unit * this.levels[3 * (first + point) + axis]);
    });
    const rgb = (_, point) => `rgb(${this.colors.subarray(3 * (first + point), 3 * (first + point + 1)).join(",")})`;
    const marker = this.colors
      ? { color: Array.from({ length }, rgb) }
      : { color: points.z, colorscale: "Viridis", cmin: low[2], cmax: high[2] };
    return { ...points, mode: "markers", marker: { ...marker, size: 2.2 } };
  }

  #draw() {
    const traces = [this.#points()];
    const { low, high, cropBox } = this.content;
    const bounds = low.map((_, axis) => [low[axis], high[axis]]);
    if (this.path) {
      const color = themeColor("followed");
      traces.push({ ...perAxis((axis) => this.path[axis]), mode: "lines", line: { color, width: 3 } });
      traces.push({ ...perAxis((axis) => [this.path[axis][this.step]]), mode: "markers", marker: { color, size: 5 } });
      this.path.forEach((values, axis) => (bounds[axis] = extent([values, bounds[axis]])));
    }
    const margin = 0.03 * Math.max(...bounds.map(([first, last]) => last - first)) || 1;
    const ranges = bounds.map(([first, last]) => [first - margin, last + margin]);
    if (cropBox) {
      const inView = cropBox.map((end, index) => clamp(end, ...bounds[index % 3]));
      traces.push({ ...boxLine(inView), mode: "lines", line: { color: themeColor("predicted"), width: 2 } });
    }

    const widths = ranges.map(([first, last]) => last - first);
    const axes = ranges.map((range, axis) => ({
      range,
      title: { text: "xyz"[axis] },
      nticks: 5,
      gridcolor: themeColor("cloud-grid"),
      zeroline: false,
      showspikes: false,
    }));
    const scene = {
      xaxis: axes[0],
      yaxis: axes[1],
      zaxis: axes[2],
      aspectmode: "manual",
      aspectratio: perAxis((axis) => (1.25 * widths[axis]) / Math.max(...widths)),
      camera: structuredClone(cloudViews.get(this.name) ?? FIRST_VIEW),
      dragmode: "turntable",
      hovermode: false,
    };
    const layout = {
      scene,
      margin: { l: 0, r: 0, t: 0, b: 0 },
      paper_bgcolor: themeColor("cloud"),
      font: { size: 10, color: themeColor("faint") },
      showlegend: false,
    };
    const typed = traces.map((trace) => ({ ...trace, type: "scatter3d", hoverinfo: "skip" }));
    Plotly.react(this.plot, typed, layout, { displayModeBar: false });
  }

  close() {
    cancelAnimationFrame(this.request);
    this.resizing.disconnect();
    const canvas = this.plot.querySelector(".gl-container canvas");
    Plotly.purge(this.plot);
    canvas?.getContext("webgl")?.getExtension("WEBGL_lose_context")?.loseContext(); // A browser allows only 16.
  }
}
