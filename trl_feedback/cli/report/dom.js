"use strict";
// The data, and the only way that elements are made: strings become text nodes, never markup.

const RUNS = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#2f6fed", "#e8710a", "#12a37f", "#c8459b", "#8a63d2", "#b59a00", "#19a7ce", "#d9443f"];
RUNS.forEach((run, index) => (run.colour = COLOURS[index % COLOURS.length]));

const byId = (id) => document.getElementById(id);

function make(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "line", "text", "polyline", "circle"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  fill(element, ...children);
  return element;
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(3)) if (child) element.append(child);
}

const swatch = (run) => make("span", { class: "swatch", style: `background: ${run.colour}` });

function number(value) {
  if (value === null || value === undefined) return "none";
  const size = Math.abs(value);
  if (size >= 1e4) return value.toLocaleString("en", { notation: "compact" });
  return size > 0 && size < 1e-3 ? value.toExponential(1) : String(Number(value.toPrecision(size < 1000 ? 3 : 4)));
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function facts(pairs) {
  return make("dl", {}, pairs.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
}
