"use strict";
// The data, and the only way that elements are made: strings become text nodes, never markup.

const RUNS = JSON.parse(document.getElementById("data").textContent);

const byId = (id) => document.getElementById(id);
const unique = (values) => [...new Set(values)];

function make(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "g", "line", "text", "polyline", "polygon", "path"].includes(tag);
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

const tag = (name, text = name) => make("span", { class: `tag ${name}` }, text);

// A titled text. It may scroll, so the keyboard can stop at it.
const passage = (title, name, content) => [make("h4", {}, title), make("pre", { class: name, tabindex: 0 }, content)];

function facts(pairs) {
  return make("dl", {}, pairs.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
}
