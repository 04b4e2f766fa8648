// The difference between two replies: by words, or by lines when they are long.

const MAX_TABLE = 4e6;

function diff(before, after) {
  let [a, b] = [before, after].map((text) => text.match(/[\p{L}\p{N}_]+|[^\S\n]+|[^]/gu) || []);
  if (a.length * b.length > MAX_TABLE) [a, b] = [before, after].map((text) => text.split(/(?<=\n)/));
  if (a.length * b.length > MAX_TABLE) [a, b] = [[before], [after]];
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const runs = [];
  const add = (tag, text) => (runs.at(-1)?.[0] === tag ? (runs.at(-1)[1] += text) : runs.push([tag, text]));
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (i < a.length && a[i] === b[j]) {
      add("span", a[i++]);
      j++;
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) add("del", a[i++]);
    else add("ins", b[j++]);
  }
  return runs.map(([tag, text]) => make(tag, {}, text));
}
