// The table of episodes. Only the rows in view are elements, so its length does not matter.
"use strict";

const ROW_HEIGHT = 28;
const SPARE_ROWS = 5;

const findingLabels = (episode) => [...new Set(episode.findings.map((finding) => finding.label))];

// A pause is common in good data, so it sorts below any other finding.
const gravity = (episode) => findingLabels(episode).reduce((sum, label) => sum + (label === "pause" ? 0.5 : 1), 0);

function tableColumns(index, exclusion) {
  const { episodes, datasets } = index;
  const datasetName = (episode) => datasets[episode.dataset].name;
  const columns = [
    { title: "✓", hint: "Ticked", width: "26px", value: (episode) => exclusion.ticked.has(episode), descends: true },
    datasets.length > 1 && { title: "Dataset", width: "minmax(64px, 1fr)", value: (e) => e.dataset, cell: datasetName },
    {
      title: "Episode",
      width: `${Math.max(8, 2 + episodes.reduce((most, episode) => Math.max(most, episode.number.length), 0))}ch`,
      value: (episode) => BigInt(episode.number),
      isNumber: true,
    },
    { title: "Steps", width: "52px", value: (episode) => episode.steps, isNumber: true },
    episodes.some((episode) => episode.outcome) && {
      title: "Outcome",
      width: "78px",
      value: (episode) => episode.outcome || null,
      cell: (episode) => (episode.outcome ? chip(episode.outcome) : ""),
    },
    { title: "Use", width: "64px", value: (episode) => episode.use },
    {
      title: "Still",
      hint: "The share of its steps in which the robot hardly moves.",
      width: "44px",
      value: (episode) => episode.stillShare,
      cell: ({ stillShare }) => (stillShare === null ? "" : `${Math.round(100 * stillShare)}%`),
      isNumber: true,
      descends: true,
    },
    {
      title: "Jerk",
      hint: "How abruptly its targets change. The median episode has 1.",
      width: "46px",
      value: (episode) => episode.jerk,
      cell: ({ jerk }) => jerk?.toFixed(jerk < 10 ? 1 : 0) ?? "",
      isNumber: true,
      descends: true,
    },
    index.model !== null && {
      title: "Error",
      hint: "The policy's error over that of the episode's mean action. 0 is exact, and 1 no better than the mean.",
      width: "52px",
      value: (episode) => episode.error,
      cell: (episode) => episode.error?.toFixed(2) ?? "",
      isNumber: true,
      descends: true,
    },
    {
      title: "Findings",
      width: "minmax(76px, 1fr)",
      value: gravity,
      cell: (episode) => element("span", {}, ...findingLabels(episode).map((label) => chip(label))),
      tip: (episode) => episode.findings.map((finding) => finding.text).join("\n"),
      descends: true,
    },
    episodes.some((episode) => episode.instruction !== episodes[0].instruction) && {
      title: "Instruction",
      width: "minmax(90px, 2fr)",
      value: (episode) => episode.instruction || null,
    },
  ];
  return columns.filter(Boolean);
}

class EpisodeTable {
  constructor(index, exclusion, onOpen) {
    this.index = index;
    this.exclusion = exclusion;
    this.onOpen = onOpen;
    this.columns = tableColumns(index, exclusion);
    this.sorted = index.episodes;
    this.current = null;
    this.lastTicked = null;
    this.sortedBy = null;
    this.descends = false;

    byId("table").style.setProperty("--columns", this.columns.map((column) => column.width).join(" "));
    byId("table-head").append(...this.columns.map((column) => this.#header(column)));
    const leastWidths = this.columns.map((column) => column.width.match(/\d+(px|ch)/)[0]);
    const growing = this.columns.filter((column) => column.width.startsWith("minmax"));
    byId("list").style.setProperty("--least-width", `calc(20px + ${leastWidths.join(" + ")})`);
    byId("list").style.setProperty("--spare-width", `${45 * growing.length}px`);
    byId("table-scroll").onscroll = () => this.#drawRows();
    new ResizeObserver(() => this.#drawRows()).observe(byId("table-scroll"));
    byId("filter").oninput = () => this.#filter();
    byId("tick-shown").onclick = () => exclusion.set(this.shown, !this.#areAllTicked());
    this.#filter();
  }

  #header(column) {
    const className = column.isNumber ? "number" : "";
    column.header = element("button", { className, role: "columnheader", title: column.hint ?? "" }, column.title);
    column.header.onclick = () => this.#sort(column);
    return column.header;
  }

  // Episodes without a value come last, whichever way the others go.
  #sort(column) {
    this.descends = this.sortedBy === column ? !this.descends : Boolean(column.descends);
    this.sortedBy?.header.removeAttribute("aria-sort");
    this.sortedBy = column;
    column.header.ariaSort = this.descends ? "descending" : "ascending";
    const values = this.index.episodes.map(column.value);
    this.sorted = this.index.episodes.toSorted((first, second) => {
      const a = values[first.row];
      const b = values[second.row];
      if (a === null || b === null) return (a === null) - (b === null);
      return ((a > b) - (a < b)) * (this.descends ? -1 : 1);
    });
    this.#filter();
  }

  // Each word must occur, or with a minus must not. A number is an episode's.
  #filter() {
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter((word) => word && word !== "-");
    const { datasets } = this.index;
    this.shown = this.sorted.filter((episode) => {
      const dataset = datasets.length > 1 ? datasets[episode.dataset].name : "";
      const parts = [dataset, episode.outcome, episode.use, episode.instruction, ...findingLabels(episode)];
      const text = words.length ? parts.join("\n").toLowerCase() : "";
      const has = (word) => (/^\d+$/.test(word) ? word === episode.number : text.includes(word));
      return words.every((word) => (word.startsWith("-") ? !has(word.slice(1)) : has(word)));
    });
    byId("table-rows").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    byId("table-scroll").scrollTop = 0;
    this.render();
  }

  #areAllTicked() {
    return this.shown.every((episode) => this.exclusion.ticked.has(episode) || !this.exclusion.isTickable(episode));
  }

  render() {
    const button = byId("tick-shown");
    button.hidden = [0, this.index.episodes.length].includes(this.shown.length);
    button.textContent = `${this.#areAllTicked() ? "Untick" : "Tick"} these ${this.shown.length.toLocaleString("en")}`;
    this.#drawRows();
  }

  #drawRows() {
    const { scrollTop, clientHeight } = byId("table-scroll");
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const inView = this.shown.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    byId("table-rows").replaceChildren(...inView.map((episode, offset) => this.#row(episode, first + offset)));
  }

  #row(episode, place) {
    const isTicked = this.exclusion.ticked.has(episode);
    const row = element("div", { role: "row", ariaSelected: String(episode === this.current) });
    row.classList.toggle("ticked", isTicked);
    row.classList.toggle("partial", !episode.isWhole);
    row.style.top = `${place * ROW_HEIGHT}px`;
    row.onclick = () => this.open(episode);

    const box = element("input", { type: "checkbox", checked: isTicked, ariaLabel: `Leave out ${episode.number}` });
    box.disabled = !this.exclusion.isTickable(episode);
    box.title = box.disabled ? "dataset.exclude_episodes does not reach this dataset" : "";
    box.onclick = (event) => this.#tick(event, episode);
    row.append(element("div", { role: "gridcell" }, box));
    for (const column of this.columns.slice(1)) {
      const content = column.cell ? column.cell(episode) : String(column.value(episode) ?? "");
      const title = column.tip?.(episode) ?? (typeof content === "string" ? content : "");
      row.append(element("div", { role: "gridcell", className: column.isNumber ? "number" : "", title }, content));
    }
    return row;
  }

  #tick(event, episode) {
    event.stopPropagation();
    const place = this.shown.indexOf(episode);
    const earlier = event.shiftKey ? this.shown.indexOf(this.lastTicked) : -1;
    const other = earlier < 0 ? place : earlier;
    this.lastTicked = episode;
    this.exclusion.set(this.shown.slice(Math.min(place, other), Math.max(place, other) + 1), event.target.checked);
  }

  open(episode) {
    this.current = episode;
    const scroll = byId("table-scroll");
    const top = this.shown.indexOf(episode) * ROW_HEIGHT;
    if (top >= 0) scroll.scrollTop = clamp(scroll.scrollTop, top + ROW_HEIGHT - scroll.clientHeight, top);
    this.#drawRows();
    this.onOpen(episode);
  }

  openNeighbour(distance) {
    const neighbour = this.shown[clamp(this.shown.indexOf(this.current) + distance, 0, this.shown.length - 1)];
    if (neighbour && neighbour !== this.current) this.open(neighbour);
  }
}
