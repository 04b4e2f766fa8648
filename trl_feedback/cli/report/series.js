// The arithmetic of curves. A curve is a list of [x, value], in the order of x.

const ascending = (values) => unique(values).sort((a, b) => a - b);

// A straight line is fitted around each point, so a trend keeps its slope and does not lag. The window is a share of
// the curve's own length, so a short curve is left as it is.
function smoothed(points, amount) {
  const reach = Math.floor((amount * Math.min(points.length, 500)) / 10);
  if (!reach) return points;
  const values = points.map(([, value]) => value);
  return points.map(([x], index) => {
    const start = Math.max(index - reach, 0), near = values.slice(start, index + reach + 1), middle = (near.length - 1) / 2;
    const slope = mean(near.map((value, place) => value * (place - middle))) / ((near.length ** 2 - 1) / 12);
    const fitted = mean(near) + slope * (index - start - middle);
    return [x, Math.min(Math.max(fitted, least(near)), most(near))];
  });
}

// The curve's value at x, and whether it has a point there. Null beyond its ends.
function valueAt(points, x) {
  if (x < points[0][0] || x > points.at(-1)[0]) return null;
  let low = 0, high = points.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (points[middle][0] <= x) low = middle;
    else high = middle;
  }
  const [x0, before] = points[low];
  if (x0 === x) return { value: before, exact: true };
  const [x1, after] = points[high];
  return { value: before + ((after - before) * (x - x0)) / (x1 - x0), exact: false };
}

// [x, mean, least, most] of several curves, only where all of them reach: a mean would jump where one seed ends.
function together(curves) {
  return ascending(curves.flat().map(([x]) => x)).flatMap((x) => {
    const values = curves.map((points) => valueAt(points, x)?.value);
    return values.includes(undefined) ? [] : [[x, mean(values), least(values), most(values)]];
  });
}
