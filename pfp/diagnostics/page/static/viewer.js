// The open episode: its heading, sensors, findings and plots, all at the player's step.
"use strict";

const TILE_GAP = 8;
const CAPTION_HEIGHT = 20;
const USUAL_ASPECT = 4 / 3;

// Find the greatest height at which pictures of these proportions fit a box, in rows.
function tileHeight(aspects, boxWidth, boxHeight) {
  for (let height = boxHeight - CAPTION_HEIGHT; height > CAPTION_HEIGHT; height -= 2) {
    let rows = 1;
    let used = 0;
    for (const width of aspects.map((aspect) => aspect * height)) {
      if (used + width > boxWidth) [rows, used] = [width > boxWidth ? Infinity : rows + 1, 0];
      used += width + TILE_GAP;
    }
    if (rows * (height + CAPTION_HEIGHT) <= boxHeight) return height;
  }
  return CAPTION_HEIGHT;
}

class Viewer {
  constructor(index) {
    this.index = index;
    this.episode = null;
    this.opening = 0; // Counts the episodes that were opened, so that a slow load cannot replace a later one.
    this.sensors = [];
    this.instructions = [];
    this.plots = new Plots((step) => this.player.seek(step));
    this.player = new Player(index.controlHz, (step) => this.#setStep(step));
    this.aspects = new Map(); // By column, so that the next episode's tiles have their size at once.
    new ResizeObserver(() => this.#arrangeTiles()).observe(byId("sensors"));
  }

  #arrangeTiles() {
    const { children, clientWidth, clientHeight } = byId("sensors");
    const aspects = [...children].map((tile) => this.aspects.get(tile.dataset.column) ?? USUAL_ASPECT);
    const height = tileHeight(aspects, clientWidth - 1, clientHeight);
    aspects.forEach((aspect, place) => {
      Object.assign(children[place].style, { width: `${aspect * height}px`, height: `${height + CAPTION_HEIGHT}px` });
    });
  }

  async open(episode) {
    const opening = ++this.opening;
    const dataset = this.index.datasets[episode.dataset];
    let contents = [null, null];
    let problem = null;
    try {
      contents = await Promise.all([
        episode.hasPlots ? load(`plots-${episode.row}`) : null,
        episode.hasCopies ? load(`copies-${episode.row}`) : null,
      ]);
    } catch (error) {
      problem = error.message;
    }
    if (opening !== this.opening) return;
    const [content, copies] = contents;

    for (const sensor of this.sensors) sensor.close();
    this.sensors = [];
    this.plots.clear();
    this.episode = episode;
    this.instructions = content?.instructions ?? [[0, episode.instruction]];
    this.player.reset(episode.steps);
    this.#showHeading(dataset, content?.chunks);
    this.#showFindings(problem, content);
    byId("sensors").replaceChildren();
    byId("facts").replaceChildren();
    if (!content) return;

    const columns = content.columns.map((column) => (column.problem ? null : unpack(column)));
    const entry = (column, index) => columns[column]?.subarray(index * episode.steps, (index + 1) * episode.steps);
    this.#showSensors(dataset, content.sensors.map((linked, place) => linked ?? copies?.sensors[place]), entry);
    this.plots.show(dataset, episode.steps, entry, content.chunks);
    this.#showFacts(content);
  }

  #showHeading(dataset, chunks) {
    const { episode } = this;
    const ofDataset = this.index.datasets.length > 1 ? ` of ${dataset.name}` : "";
    byId("episode-name").textContent = `Episode ${episode.number}${ofDataset}`;
    const chips = [chip(episode.use, "plain")];
    if (episode.outcome) chips.unshift(chip(episode.outcome));
    if (chunks) chips.push(chip(chunks.wasTrainedOn ? "the policy was trained on it" : "new to the policy", "plain"));
    byId("episode-facts").replaceChildren(...chips);
  }

  #showFindings(problem, content) {
    const { episode, index } = this;
    const notes = [];
    if (problem) notes.push(element("p", { className: "problem" }, problem));
    if (!episode.isWhole) {
      const lacking = episode.hasPlots ? "Some cameras or clouds of this episode were" : "This episode was";
      const text = `${lacking} left off the page, to save time and disk. For all episodes, add `;
      notes.push(element("p", { className: "notice" }, text, element("code", {}, index.noLimit), "."));
    }
    if (index.model !== null && content && !content.chunks && episode.use !== "left out") {
      const text = "Only the episodes with an Error have predictions. page.predicted_episodes=null predicts all.";
      notes.push(element("p", { className: "faint" }, text));
    }
    const marks = [];
    for (const { label, text, steps } of episode.findings) {
      const button = element("button", { className: "finding", disabled: !steps }, chip(label), text);
      notes.push(button);
      if (!steps) continue;
      button.onclick = () => this.player.pauseAt(steps[0]);
      const mark = element("div", { className: label, title: text });
      mark.style.left = `${(100 * steps[0]) / Math.max(1, episode.steps - 1)}%`;
      mark.style.width = `${(100 * (steps[1] - steps[0])) / Math.max(1, episode.steps - 1)}%`;
      marks.push(mark);
    }
    byId("findings").replaceChildren(...notes);
    byId("marks").replaceChildren(...marks);
  }

  #showSensors(dataset, contents, entry) {
    const { position } = dataset;
    const axes = position ? [0, 1, 2].map((axis) => entry(position.column, position.entry + axis)) : [];
    const path = axes.length && axes.every((values) => values?.length) ? axes : null;
    const tiles = dataset.sensors.map(({ name, isObserved }, place) => {
      const content = contents[place];
      if (!content) return null;
      const caption = [name, content.caption, !isObserved && "not observed"].filter(Boolean).join(" · ");
      const tile = element("figure", { className: "tile" }, element("figcaption", { title: caption }, caption));
      tile.dataset.column = name;
      byId("sensors").append(tile);
      return tile;
    });
    this.#arrangeTiles();
    tiles.forEach((tile, place) => {
      const content = contents[place];
      if (!tile) return;
      if (content.problem) {
        tile.prepend(element("p", { className: "problem" }, content.problem));
      } else if (content.video) {
        const onSize = (aspect) => {
          this.aspects.set(tile.dataset.column, aspect);
          this.#arrangeTiles();
        };
        this.sensors.push(new Camera(content, tile, onSize));
        this.player.add(this.sensors.at(-1));
        tile.ondblclick = () => (document.fullscreenElement ? document.exitFullscreen() : tile.requestFullscreen());
      } else {
        this.sensors.push(new Cloud(dataset.sensors[place].name, content, path, tile));
      }
    });
  }

  #showFacts({ chunks, attributes }) {
    const section = (title, table) => element("details", { open: true }, element("summary", {}, title), table);
    if (chunks?.errors.length) {
      const rows = chunks.errors.map(([part, ...errors]) => [part, ...errors.map((error) => error.toPrecision(3))]);
      const table = textTable(["", "policy", "repeat last action", "mean action"], rows);
      byId("facts").append(section(`RMS errors of the ${chunks.executed} executed actions of each chunk`, table));
    }
    if (attributes.length) byId("facts").append(section("Attributes", textTable(null, attributes)));
  }

  #setStep(step) {
    const text = this.instructions.findLast(([start]) => start <= step)?.[1] ?? "";
    if (byId("instruction").title !== text) byId("instruction").textContent = byId("instruction").title = text;
    this.plots.setStep(step);
    for (const sensor of this.sensors) sensor.setStep?.(step);
  }
}
