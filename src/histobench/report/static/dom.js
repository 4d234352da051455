// Every element is built here, from text nodes: no name is ever parsed as HTML.

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter(Boolean));
  return node;
}

/** Fill a node, unless it says the same already: replacing a button would swallow a click on it. */
export function refill(node, ...children) {
  const next = el("div", {}, ...children);
  if (next.innerHTML !== node.innerHTML) fill(node, ...next.childNodes);
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const fileName = (path) => path.split(/[/\\]/).at(-1);
export const quiet = (text) => el("p", { class: "quiet" }, text);
export const bar = (done, total) => el("progress", { value: done, max: total || 1 });
export const card = (title, ...children) => el("section", { class: "card" }, el("h1", {}, title), ...children);

/** Our own sentence about cells, for a project that may be about patches. Users' words must not pass through it. */
export function inUnit({ unit }, text) {
  if (unit !== "patch") return text;
  const words = { cell: "patch", cells: "patches", Cell: "Patch", Cells: "Patches" };
  return text.replace(" between the four ticks", "").replace(/\b[cC]ells?\b/g, (word) => words[word]);
}

/** A command is {keys, label, run}. `shown` is another name for its first key, and `repeats` lets it be held. */
export function button(command, attributes = {}, ...content) {
  const key = el("kbd", {}, command.shown ?? command.keys[0].toUpperCase());
  const node = el("button", { type: "button", ...attributes }, key, ...(content.length ? content : [command.label]));
  node.addEventListener("mousedown", (event) => event.preventDefault()); // with the focus, Space would press it again
  node.addEventListener("click", () => command.run());
  return node;
}

export const tools = (buttons) => el("div", { class: "tools" }, buttons);

export function table(header, rows) {
  const text = (cell) => (typeof cell === "number" ? number(cell) : cell);
  const row = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el(tag, {}, text(cell))),
    );
  const body = el(
    "tbody",
    {},
    rows.map((cells) => row("td", cells)),
  );
  return el("div", { class: "table" }, el("table", {}, header && el("thead", {}, row("th", header)), body));
}
