// The project, the reader, and the stages of this study.

import { byId, el, refill } from "../../report/static/dom.js";

export function stageTitle(stage, { readers }) {
  const read = readers > 1 ? "Blinded read" : "Read";
  return { screening: "Screening", read, search: "Search", panel: "Panel", consensus: "Consensus", done: "Done" }[
    stage
  ];
}

export function showHeader({ project, reader, stage, round }) {
  document.title = `${project.name} · ${reader}`;
  refill(byId("project"), project.name);
  refill(byId("reader"), reader);
  const held = {
    screening: !round && project.passes,
    read: !round && project.protocol === "blinded" && (project.readers > 1 || !project.passes),
    search: round,
    panel: project.panel,
    consensus: project.readers > 1,
    done: true,
  };
  const item = (name) => el("li", name === stage ? { "aria-current": "step" } : {}, stageTitle(name, project));
  refill(
    byId("stages"),
    Object.keys(held)
      .filter((name) => held[name] || name === stage)
      .map(item),
  );
}
