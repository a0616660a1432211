// Building elements and formatting figures. Text only ever becomes a text node, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");
export const moment = (ms) => new Date(ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
export const streamPage = (name) => `#/streams/${encodeURIComponent(name)}`;

export function duration(ms) {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 90) return `${count(seconds)} s`;
  return seconds < 5400 ? `${count(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), children);
export const quiet = (text) => h("p", { class: "quiet" }, text);
export const phase = (name, label = name) => h("span", { class: `phase ${name}` }, label);

export const problem = (error, subject) =>
  h(
    "div",
    { class: "problem" },
    h("strong", {}, subject ? `${subject}: ${error.message}` : error.message),
    [error.detail, error.hint].map((line) => line && h("p", {}, line)),
  );

// A heading that begins with "#" is that of a column of numbers.
export function table(headings, rows) {
  const align = (at) => ({ class: headings[at].startsWith("#") && "number" });
  const head = headings.map((heading, at) => h("th", { scope: "col", ...align(at) }, heading.replace("#", "")));
  const cell = (value, at) => h("td", align(at), typeof value === "number" ? count(value) : value);
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}
