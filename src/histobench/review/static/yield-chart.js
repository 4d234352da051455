// How many of the latest candidates the reader has accepted. Each bar is as high as the number above it says.

import { el, number, quiet } from "../../report/static/dom.js";

export function yieldChart({ found, recent }, judged, sought) {
  const most = Math.max(1, ...recent.map((block) => block.found));
  const bars = recent.map((block) => {
    const column = el("i");
    column.style.height = `calc(var(--tallest) * ${block.found / most})`;
    return el("div", {}, el("b", {}, `${block.found}`), column, el("small", {}, `/${block.judged}`));
  });
  const total = quiet(`${sought}: ${number(found)} of ${number(judged)} judged`);
  return [el("h3", {}, "Your latest yield"), el("div", { class: "bars" }, bars), total];
}
