// What every page does: links to its folder, tables that fit, galleries, and printing. The page reads well without it.
(() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  // A page cannot ask whether a file exists, but it can try to load the picture that was written beside it.
  function linkToFolder() {
    if (!document.querySelector("a[data-href]")) return;
    const marker = new Image();
    marker.onload = () => {
      for (const link of all("a[data-href]")) link.href = link.dataset.href;
    };
    marker.onerror = () => {
      document.getElementById("alone").hidden = false;
    };
    marker.src = document.documentElement.dataset.marker;
  }

  function describeCells(table) {
    const headings = all("thead th", table).map((heading) => heading.textContent);
    const cells = all("td", table);
    for (const heading of all("th", table)) heading.classList.toggle("long", /\S{18}/.test(heading.textContent));
    const widths = headings.map((heading) => heading.length / 2);
    for (const cell of cells) widths[cell.cellIndex] = Math.max(widths[cell.cellIndex] ?? 0, cell.textContent.length);
    for (const cell of cells) {
      const text = cell.textContent;
      cell.dataset.heading = headings[cell.cellIndex] ?? "";
      cell.classList.toggle("number", text.length < 40 && /^[-+<\d\s.,%[\]]+$/.test(text));
      cell.classList.toggle("long", text.length >= 30);
      cell.classList.toggle("wide", widths[cell.cellIndex] > 7);
    }
  }

  function fitTables(frames) {
    const tables = frames.map((frame) => frame.querySelector("table"));
    for (const table of tables) table.classList.remove("stacked");
    const tooWide = tables.filter((table, index) => table.offsetWidth > frames[index].clientWidth + 1);
    for (const table of tooWide) table.classList.add("stacked");
  }

  function keepTablesFitted(frames) {
    for (const frame of frames) describeCells(frame.querySelector("table"));
    fitTables(frames);
    addEventListener("resize", () => fitTables(frames));
    document.addEventListener("toggle", (event) => fitTables(all(".scroll", event.target)), true);
  }

  function prepareForPrinting(frames) {
    let opened = [];
    addEventListener("beforeprint", () => {
      opened = opened.concat(all("details:not([open])"));
      for (const part of opened) part.open = true;
      document.documentElement.classList.add("printing");
      fitTables(frames);
    });
    addEventListener("afterprint", () => {
      for (const part of opened.splice(0)) part.open = false;
      document.documentElement.classList.remove("printing");
      fitTables(frames);
    });
  }

  // A menu for each tag that has several values.
  function addFilters(gallery) {
    const figures = all("figure", gallery);
    const tags = figures.map((figure) => new Map(JSON.parse(figure.dataset.tags).map(([k, v]) => [k, String(v)])));
    const count = element("span", { className: "quiet", role: "status" });
    const menus = [...new Set(tags.flatMap((own) => [...own.keys()]))].flatMap((name) => {
      const values = [...new Set(tags.filter((own) => own.has(name)).map((own) => own.get(name)))];
      values.sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
      const options = ["All", ...values].map((value) => new Option(value, value));
      return values.length > 1 ? [element("select", { name, onchange: filter }, ...options)] : [];
    });

    function filter() {
      const chosen = menus.filter((menu) => menu.selectedIndex > 0);
      figures.forEach((figure, index) => {
        figure.hidden = chosen.some((menu) => tags[index].get(menu.name) !== menu.value);
      });
      count.textContent = `${figures.filter((figure) => !figure.hidden).length} of ${figures.length} shown`;
    }

    if (!menus.length) return;
    const labels = menus.map((menu) => element("label", {}, `${menu.name} `, menu));
    gallery.querySelector(".pictures").before(element("div", { className: "filters" }, ...labels, count));
    filter();
  }

  function enlarge(figure, gallery) {
    const shown = all("figure:not([hidden]):has(img)", gallery);
    let at = shown.indexOf(figure);
    const place = element("div");
    const step = (by) => {
      at = (at + by + shown.length) % shown.length;
      place.replaceChildren(shown[at].cloneNode(true));
      place.querySelector("button").tabIndex = -1;
    };
    const button = (textContent, onclick) => element("button", { type: "button", textContent, onclick });
    const buttons = [button("Previous", () => step(-1)), button("Next", () => step(1))];
    const close = button("Close", () => dialog.close());
    const dialog = element("dialog", { className: "enlarged" }, place, element("nav", {}, ...buttons, close));
    dialog.onkeydown = (event) => {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (by) step(by);
    };
    dialog.onclick = (event) => event.target === dialog && dialog.close();
    dialog.onclose = () => dialog.remove();
    step(0);
    close.autofocus = true;
    document.body.append(dialog);
    dialog.showModal();
  }

  linkToFolder();
  const frames = all(".scroll");
  keepTablesFitted(frames);
  prepareForPrinting(frames);
  for (const gallery of all(".gallery")) {
    addFilters(gallery);
    gallery.addEventListener("click", (event) => {
      if (event.target.closest("button.picture")) enlarge(event.target.closest("figure"), gallery);
    });
  }
})();
