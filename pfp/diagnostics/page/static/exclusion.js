// The ticked episodes, and the command that leaves them out.
"use strict";

class Exclusion {
  constructor(index, onChange) {
    this.index = index;
    this.onChange = onChange;
    this.ticked = new Set(this.#remembered().map((row) => index.episodes[row]));
    byId("untick-all").onclick = () => this.set([...this.ticked], false);
    byId("copy-key").onclick = (event) => copy(`'${this.#key()}'`, event.target);
    byId("copy-command").onclick = (event) => copy(byId("command").textContent, event.target);
    this.#render();
  }

  isTickable(episode) {
    return this.index.datasets[episode.dataset].isTickable;
  }

  set(episodes, isTicked) {
    for (const episode of episodes.filter((each) => this.isTickable(each))) {
      if (isTicked) this.ticked.add(episode);
      else this.ticked.delete(episode);
    }
    this.#remember();
    this.#render();
    this.onChange();
  }

  // A browser may deny a file its storage. The ticks then last until the page is closed.
  #remembered() {
    try {
      return JSON.parse(localStorage.getItem(`pfp-${this.index.id}`)) ?? [];
    } catch {
      return [];
    }
  }

  #remember() {
    try {
      localStorage.setItem(`pfp-${this.index.id}`, JSON.stringify([...this.ticked].map((episode) => episode.row)));
    } catch {}
  }

  // Write the key as `EpisodeChoice.word_to_exclude` does: with what was left out already, and a list for each dataset.
  #key() {
    const spans = this.index.excluded.map((ofDataset) => ofDataset.map((span) => span.map(BigInt)));
    for (const episode of this.ticked) {
      const number = BigInt(episode.number);
      spans[this.index.datasets[episode.dataset].positionInMix].push([number, number]);
    }
    if (!spans.some((ofDataset) => ofDataset.length)) return null;
    const lists = spans.map(typedSpans);
    return `dataset.exclude_episodes=${lists.length > 1 ? `[${lists.join(",")}]` : lists[0]}`;
  }

  #warning() {
    const isLeft = this.index.datasets.map(() => false);
    for (const episode of this.index.episodes) {
      if (!this.ticked.has(episode) && episode.use !== "left out") isLeft[episode.dataset] = true;
    }
    const emptied = [...this.ticked].find((episode) => !isLeft[episode.dataset]);
    if (emptied) return `No episode of ${this.index.datasets[emptied.dataset].name} that is used now would be left.`;
    return this.index.refusals.length ? "Training would refuse the data as it is now. “Dataset” says why." : "";
  }

  #render() {
    const key = this.#key();
    byId("command").textContent = this.index.command + (key ? ` '${key}'` : "");
    byId("tick-count").textContent = this.ticked.size ? `${this.ticked.size} ticked` : "Tick those to leave out";
    byId("copy-key").disabled = !key;
    byId("untick-all").hidden = !this.ticked.size;
    byId("command-warning").textContent = this.#warning();
    byId("command-warning").hidden = !byId("command-warning").textContent;
  }
}

function typedSpans(spans) {
  const merged = [];
  for (const [first, last] of spans.sort((a, b) => Number(a[0] - b[0]))) {
    const latest = merged.at(-1);
    if (!latest || first > latest[1] + 1n) merged.push([first, last]);
    else if (last > latest[1]) latest[1] = last;
  }
  const ranges = merged.map(([first, last]) => (first === last ? `${first}` : `${first}-${last}`));
  return ranges.length ? `[${ranges.join(",")}]` : "null";
}

async function copy(text, button) {
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(byId("command"));
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}
