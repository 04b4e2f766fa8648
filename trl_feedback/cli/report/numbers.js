// Numbers as text. Rounding never turns a small value into 0, or a near miss into 1.

const mean = (values) => values.reduce((a, b) => a + b) / values.length;
const least = (values) => values.reduce((a, b) => Math.min(a, b));
const most = (values) => values.reduce((a, b) => Math.max(a, b));
const whole = (value) => value.toLocaleString("en", { maximumFractionDigits: 0 });
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function withDigits(value, digits) {
  const rounded = Number(value.toPrecision(digits)), size = Math.abs(rounded);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) return rounded.toExponential();
  return size >= 1e4 ? rounded.toLocaleString("en", { notation: "compact", maximumSignificantDigits: digits }) : String(rounded);
}

function number(value, digits = 3) {
  if (value === null || value === undefined) return "none";
  if (Math.abs(value) >= 100 && Math.abs(value) < 1e6) return whole(value);
  while (digits < 6 && Math.abs(Number(value.toPrecision(digits))) === 1 && Math.abs(value) !== 1) digits++;
  return withDigits(value, digits);
}

// For the boxes of a tree. Below 1e-12 an advantage is only the error of a subtraction.
const brief = (value) => (value === null ? "–" : Math.abs(value) < 1e-12 ? "0" : number(value, Math.abs(value) < 1 ? 2 : 3));
const signed = (value) => (value >= 1e-12 ? "+" : "") + brief(value);

// Round numbers that enclose the values.
function ticksFor(values) {
  let low = least(values), high = most(values);
  if (high - low <= 1e-9 * Math.abs(high)) [low, high] = [Math.min(low, 0), Math.max(high, 0) || Number(low === 0)];
  const unit = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= (high - low) / 4) ?? 10);
  const first = Math.floor(low / step + 1e-9), last = Math.ceil(high / step - 1e-9);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

const tickLabel = (tick) => withDigits(tick, 12);
