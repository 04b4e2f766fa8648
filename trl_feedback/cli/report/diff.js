// The difference between two replies, with long stretches folded so that every change is in sight.

const MAX_TABLE = 4e6;
const inWords = (text) => text.match(/[\p{L}\p{N}_]+|[^\S\n]+|[^]/gu) ?? [];
const inSentences = (text) => text.split(/(?<=\n|[.!?] )/);

// [tag, text] pieces that turn one list of strings into the other. Null if they differ over too long a stretch.
function aligned(before, after) {
  const shorter = Math.min(before.length, after.length);
  let head = 0, tail = 0;
  while (head < shorter && before[head] === after[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const [a, b] = [before, after].map((parts) => parts.slice(head, parts.length - tail));
  if (a.length * b.length > MAX_TABLE) return null;
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const pieces = [["span", before.slice(0, head).join("")]];
  const add = (tag, text) => (pieces.at(-1)[0] === tag ? (pieces.at(-1)[1] += text) : pieces.push([tag, text]));
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (i < a.length && a[i] === b[j]) {
      add("span", a[i++]);
      j++;
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) add("del", a[i++]);
    else add("ins", b[j++]);
  }
  add("span", before.slice(before.length - tail).join(""));
  return pieces;
}

// By words. If that is too much, by sentences, and then by words within those that were replaced.
function changes(before, after) {
  const byWords = (a, b) => aligned(inWords(a), inWords(b));
  const pieces = byWords(before, after);
  if (pieces) return pieces;
  const coarse = aligned(inSentences(before), inSentences(after)) ?? [["del", before], ["ins", after]];
  const isReplaced = (index) => coarse[index]?.[0] === "del" && coarse[index + 1]?.[0] === "ins";
  return coarse.flatMap((piece, index) => {
    if (isReplaced(index)) return byWords(piece[1], coarse[index + 1][1]) ?? [piece, coarse[index + 1]];
    return isReplaced(index - 1) ? [] : [piece];
  });
}

// A piece keeps up to three lines, or 100 characters, at each end that touches another.
function folded([tag, text], keepsHead, keepsTail) {
  const edge = (characters) => characters.join("").split("\n").slice(0, 3).join("\n").length;
  const characters = [...text];
  const head = keepsHead ? edge(characters.slice(0, 100)) : 0, tail = keepsTail ? edge(characters.slice(-100).reverse()) : 0;
  const hidden = text.slice(head, text.length - tail);
  if (hidden.length < 100 && hidden.split("\n").length < 6) return make(tag, /^\s*\n\s*$/.test(text) ? { class: "break" } : {}, text);
  const unfold = () => {
    element.closest("pre").focus({ preventScroll: true });
    fill(element, text);
  };
  const fold = make("button", { class: "fold", click: unfold }, `… ${counted([...hidden].length, tag === "span" ? "unchanged character" : "more character")} …`);
  const element = make(tag, {}, text.slice(0, head), fold, text.slice(text.length - tail));
  return element;
}

function diff(before, after) {
  const pieces = changes(before, after).filter(([, text]) => text);
  return pieces.map((piece, index) => folded(piece, piece[0] !== "span" || index > 0, piece[0] !== "span" || index < pieces.length - 1));
}
