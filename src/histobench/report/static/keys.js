// The keyboard, on any layout.

/** The names that a key goes by, the likeliest first. */
function namesOf({ key, code }) {
  // The top row gives digits wherever it lies: a Czech keyboard prints + for 1, and a French one &.
  const digit = /^Digit(\d)$/.exec(code)?.[1];
  const isLatin = key.length > 1 || key.codePointAt(0) < 0x250;
  const letter = isLatin ? undefined : /^Key([A-Z])$/.exec(code)?.[1].toLowerCase();
  return [digit, key.length === 1 ? key.toLowerCase() : key, letter].filter(Boolean);
}

/** `commands()` gives those that can be run at the moment. */
export function listenToKeys(commands) {
  addEventListener("keydown", (event) => {
    const names = namesOf(event);
    const undoes = names.includes("z") && !event.altKey && !event.shiftKey;
    if ((event.ctrlKey || event.metaKey || event.altKey) && !undoes) return;
    if (event.target.closest?.("input") && !["Enter", "Escape"].includes(event.key)) return;
    if (event.target.closest?.("button") && [" ", "Enter"].includes(event.key)) {
      if (event.repeat) event.preventDefault(); // the browser would press the button again and again
      return;
    }
    const available = commands();
    const command = names.map((name) => available.find(({ keys }) => keys.includes(name))).find(Boolean);
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || command.repeats) command.run();
  });
}
