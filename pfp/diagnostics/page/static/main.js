// Joins the parts, and gives them the keyboard.
"use strict";

function start(index) {
  index.episodes.forEach((episode, row) => (episode.row = row));
  showSummary(index);
  showOverview(index);

  const viewer = new Viewer(index);
  const exclusion = new Exclusion(index, () => {
    table.render();
    showTick();
  });
  const table = new EpisodeTable(index, exclusion, (episode) => {
    history.replaceState(null, "", `#${episode.row}`); // A reload comes back to it.
    showTick();
    viewer.open(episode);
  });
  function showTick() {
    byId("tick-current").checked = exclusion.ticked.has(table.current);
    byId("tick-current").disabled = !exclusion.isTickable(table.current);
  }
  const toggleTick = () => exclusion.set([table.current], !exclusion.ticked.has(table.current));
  byId("tick-current").onchange = toggleTick;
  byId("show-episodes").onclick = () => showTab("episodes");
  byId("show-overview").onclick = () => {
    viewer.player.pauseAt(viewer.player.step);
    showTab("overview");
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = () => viewer.open(table.current);

  const { player, plots } = viewer;
  const actions = {
    " ": () => player.toggle(),
    ArrowLeft: (event) => player.pauseAt(player.step - (event.shiftKey ? 10 : 1)),
    ArrowRight: (event) => player.pauseAt(player.step + (event.shiftKey ? 10 : 1)),
    Home: () => player.pauseAt(0),
    End: () => player.pauseAt(player.steps - 1),
    ArrowUp: () => table.openNeighbour(-1),
    ArrowDown: () => table.openNeighbour(1),
    x: toggleTick,
    "+": () => plots.zoom(0.5),
    "=": () => plots.zoom(0.5),
    "-": () => plots.zoom(2),
  };
  document.onkeydown = (event) => {
    const isTyping = event.target.matches("input[type=search]") && !["ArrowUp", "ArrowDown"].includes(event.key);
    const isShortcut = Object.hasOwn(actions, event.key) && !(event.ctrlKey || event.metaKey || event.altKey);
    if (!isShortcut || isTyping || event.target.matches("select") || byId("episodes").hidden) return;
    event.preventDefault();
    document.activeElement.blur(); // Or the space would press the last button too.
    actions[event.key](event);
  };

  table.open(index.episodes[Number(location.hash.slice(1))] ?? index.episodes[0]);
}

load("index").then(start, (error) => (byId("summary").textContent = error.message));
