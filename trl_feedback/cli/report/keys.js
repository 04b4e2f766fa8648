// Lists of buttons that are one stop for Tab, and within which the arrow keys move.

const MOVES = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity };

// The index that a key leads to among `count` items, or null for any other key.
function moved(event, index, count) {
  if (!(event.key in MOVES) || event.altKey || event.ctrlKey || event.metaKey) return null;
  event.preventDefault();
  return Math.min(Math.max(index + MOVES[event.key], 0), count - 1);
}

function moveAmong(selector) {
  return (event) => {
    const buttons = [...event.currentTarget.querySelectorAll(selector)];
    const next = buttons[moved(event, buttons.indexOf(event.target), buttons.length)];
    next?.focus();
    next?.click();
  };
}

// Only the pane scrolls. `scrollIntoView` would also move the page away from the control being typed in.
function scrollWithin(pane, element) {
  const box = element.getBoundingClientRect(), frame = pane.getBoundingClientRect(), margin = 20;
  pane.scrollTop += Math.min(box.top - margin - frame.top, Math.max(box.bottom + margin - frame.bottom, 0));
  pane.scrollLeft += Math.min(box.left - margin - frame.left, Math.max(box.right + margin - frame.right, 0));
}

// If none is current, Tab stops at the first.
function markCurrent(buttons, current, pane) {
  for (const button of buttons) {
    button.setAttribute("aria-current", button === current);
    button.tabIndex = button === (current ?? buttons[0]) ? 0 : -1;
  }
  if (current) scrollWithin(pane, current);
}
