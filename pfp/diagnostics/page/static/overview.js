// The header, and the tab with what `pfp inspect` printed and drew.
"use strict";

function showSummary({ datasets, episodes, excluded, controlHz, model }) {
  const names = datasets.map((dataset) => dataset.name).join(", ");
  document.title = `${names} · pfp inspect`;
  byId("title").textContent = names;
  byId("title").title = datasets.map((dataset) => dataset.path).join("\n");
  const steps = episodes.reduce((sum, episode) => sum + episode.steps, 0);
  const failures = episodes.filter((episode) => episode.outcome === "failure").length;
  const rate = controlHz
    ? `${Number(controlHz.toFixed(2))} Hz, ${(steps / controlHz / 60).toFixed(1)} min`
    : `no stated rate, so played at ${UNKNOWN_RATE_HZ} Hz`;
  const facts = [
    [...new Set(datasets.map((dataset) => dataset.format))].join(", "),
    counted(episodes.length, "episode"),
    failures && counted(failures, "failure"),
    excluded.some((spans) => spans.length) && "without those excluded before",
    counted(steps, "step"),
    rate,
    model && `policy ${model}`,
  ];
  byId("summary").textContent = byId("summary").title = facts.filter(Boolean).join(" · ");
}

function showOverview({ refusals, warnings, tables, pictures }) {
  const overview = byId("overview");
  const count = refusals.length + warnings.length;
  byId("warning-count").textContent = count;
  byId("warning-count").hidden = !count;
  byId("warning-count").classList.add(refusals.length ? "failure" : "warning");
  overview.append(element("h2", {}, count ? "Warnings" : "No warnings"));
  for (const text of refusals) overview.append(element("p", { className: "problem" }, text));
  for (const text of warnings) overview.append(element("p", { className: "notice" }, text));
  overview.append(element("h2", {}, "What a network would receive"));
  for (const name of pictures) overview.append(element("img", { src: encodeURIComponent(name), alt: name, loading: "lazy" }));
  for (const [title, header, rows] of tables) overview.append(element("h2", {}, title), textTable(header, rows));
}

function showTab(shown) {
  for (const name of ["episodes", "overview"]) {
    byId(name).hidden = name !== shown;
    byId(`show-${name}`).ariaPressed = String(name === shown);
  }
}
