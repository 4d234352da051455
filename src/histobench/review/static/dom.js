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

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const fileName = (path) => path.split(/[/\\]/).at(-1);
export const quiet = (text) => el("p", { class: "quiet" }, text);
export const bar = (done, total) => el("progress", { value: done, max: total || 1 });
export const card = (title, ...children) => el("section", { class: "card" }, el("h1", {}, title), ...children);

/** A command is {keys, label, run}, and `shown` if its first key needs another name on screen. */
export function button(command, attributes = {}, ...content) {
  const key = el("kbd", {}, command.shown ?? command.keys[0].toUpperCase());
  const node = el("button", { type: "button", ...attributes }, key, ...(content.length ? content : [command.label]));
  node.addEventListener("mousedown", (event) => event.preventDefault()); // with the focus, Space would press it again
  node.addEventListener("click", (event) => event.detail > 1 && !command.repeats || command.run());
  return node;
}

export const shortcuts = (commands) => el("div", { class: "shortcuts" }, commands.map((command) => button(command)));

export function progressList(progress) {
  return progress.map(({ reader, done, total, finished }) =>
    el("div", {}, `${reader}: ${finished ? "handed in" : `${number(done)} of ${number(total)}`}`, bar(done, total)));
}

let noticeTimer;

export function notice(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").hidden = true), 10_000);
}
