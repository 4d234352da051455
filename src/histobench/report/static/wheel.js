// A mouse's wheel zooms. On a trackpad, two fingers pan, and a pinch zooms: browsers report that as a wheel with Ctrl.

const PAUSE_MS = 250;
const NOTCH_PX = 40;
const MAC_NOTCH_PX = 4.000244140625;
const LINE_PX = 33;

/** No browser says which device it is. But a wheel moves in whole notches, and a swipe begins with a small step. */
function isNotch({ deltaMode, deltaX, deltaY }) {
  return deltaMode !== 0 || (deltaX === 0 && (Math.abs(deltaY) >= NOTCH_PX || deltaY % MAC_NOTCH_PX === 0));
}

export function listenToWheel(node, viewer) {
  let last = -Infinity;
  let swiping = false;
  const onWheel = (event) => {
    event.preventDefault();
    event.stopPropagation();
    if (!viewer.ready || !(event.deltaX || event.deltaY)) return;
    if (event.timeStamp - last > PAUSE_MS || event.deltaX) swiping = !isNotch(event);
    last = event.timeStamp;
    const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? LINE_PX : 1));
    const pinch = Math.exp((-Math.sign(dy) * Math.min(Math.abs(dy), 25)) / 100);
    const notches = Math.sign(dy) * Math.min(Math.max(Math.abs(dy) / 100, 0.3), 3);
    if (event.ctrlKey) viewer.zoom(pinch, viewer.pointOf(event));
    else if (swiping) viewer.pan(dx, dy);
    else viewer.zoom(1.25 ** -notches, viewer.pointOf(event));
  };
  node.addEventListener("wheel", onWheel, { capture: true, passive: false });
}
