// The browser's Back, and a swipe that means it, go back within the app and do not leave it.

// Several entries, so that a quick second Back does not get past them all.
const DEPTH = 3;

export function catchBack(goBack) {
  if (history.state?.depth === undefined) history.replaceState({ depth: 0 }, "");
  for (let depth = history.state.depth + 1; depth <= DEPTH; depth++) history.pushState({ depth }, "");
  addEventListener("popstate", ({ state }) => {
    if (!state || state.depth === DEPTH) return;
    history.go(DEPTH - state.depth);
    goBack();
  });
}
