// A click on the heading of a column of a `table.sorts` sorts by it, and another reverses the order.

import { el } from "./dom.js";

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

function sortBy(table, heading) {
  const isText = heading.dataset.sort === "text";
  const before = heading.getAttribute("aria-sort");
  const rising = before ? before === "descending" : isText;
  const keyOf = (row) => row.cells[heading.cellIndex].dataset.value;
  const compare = isText ? inOrder : (one, other) => one - other;
  const rows = [...table.tBodies[0].rows].sort((one, other) => {
    const [a, b] = [keyOf(one), keyOf(other)];
    return a === "" || b === "" ? (a === "") - (b === "") : compare(a, b) * (rising ? 1 : -1);
  });
  table.tBodies[0].append(...rows);
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll("table.sorts th[data-sort]")) {
  const press = el("button", { type: "button" }, ...heading.childNodes);
  press.addEventListener("click", () => sortBy(heading.closest("table"), heading));
  heading.append(press);
}
