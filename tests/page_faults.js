// What is wrong with the page as it is laid out now, as a list of sentences. `check_page` in conftest.py runs it.
(() => {
  const all = (selector) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());
  const named = (one) => one.textContent.trim().slice(0, 60);
  const width = document.documentElement.clientWidth;
  const faults = [];

  if (document.documentElement.scrollWidth > width + 1) faults.push("The page scrolls sideways.");
  if (document.querySelector(".injected")) faults.push("A name became markup.");
  for (const link of document.querySelectorAll("a[href]")) {
    const to = link.getAttribute("href");
    const alive = to.startsWith("#") ? document.getElementById(to.slice(1)) : /^(data|blob):/.test(to);
    if (!alive) faults.push(`Dead link: ${to}`);
  }
  for (const image of all("img")) {
    if (image.complete && !image.naturalWidth) faults.push(`Broken picture: ${image.alt}`);
  }
  for (const table of all("table")) {
    const edge = Math.min(width, table.parentElement.getBoundingClientRect().right);
    const clipped = (cell) => cell.getBoundingClientRect().right > edge + 1 || cell.scrollWidth > cell.clientWidth + 1;
    const cell = [...table.querySelectorAll("th, td")].find(clipped);
    if (cell) faults.push(`Clipped table: ${named(cell)}`);
  }
  for (const one of all("body *")) {
    if (![...one.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim())) continue;
    const scale = one.getScreenCTM?.() ?? { a: 1, b: 0 };
    const size = Number.parseFloat(getComputedStyle(one).fontSize) * Math.hypot(scale.a, scale.b);
    if (size < 9.995) faults.push(`Text of ${size.toFixed(1)} px: ${named(one)}`);
  }
  for (const text of all("svg text")) {
    const [own, chart] = [text, text.ownerSVGElement].map((one) => one.getBoundingClientRect());
    const beyond = Math.max(chart.left - own.left, own.right - chart.right, chart.top - own.top, own.bottom - chart.bottom);
    if (beyond > 3) faults.push(`Text outside its chart: ${named(text)}`);
  }
  return faults;
})();
