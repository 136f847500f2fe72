// Making elements. Every text goes in as a text node, and none is given to Plotly, which would read tags in it.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null));
  return made;
}

function textTable(header, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const table = element("table", {}, header ? line("th", header) : null);
  for (const row of rows) table.append(line("td", row));
  return table;
}

const chip = (label, kind = label) => element("span", { className: `chip ${kind}` }, label);

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Write a number with enough digits to tell apart the values in a range of this width.
function formatted(value, width = Math.abs(value)) {
  if (!Number.isFinite(value) || Number.isInteger(value)) return String(value).replace(/(\.\d{3})\d+e/, "$1e");
  const decimals = 3 - Math.floor(Math.log10(width || Math.abs(value)));
  return decimals > 8 ? value.toExponential(2) : value.toFixed(clamp(decimals, 0, 8));
}

const themeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
