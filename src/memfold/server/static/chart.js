// A chart of values over time, in SVG.

import { h, svg } from "./dom.js";
import { clock, minute, moment, monthDay } from "./format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [410, 190, 50, 404, 10, 166];

/** The height of one of four grid steps: a round number, and at least `least`. */
function gridStep(most, least) {
  const rough = Math.max(most / 4, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 3, 5, 10].find((factor) => factor * power >= rough);
}

/** Where each time stands across the chart, with no gap wider than `longest`. A lone one stands at the right. */
function across(times, longest) {
  let total = 0;
  const offsets = times.map((time, n) => (total += n && Math.min(time - times[n - 1], longest)));
  return offsets.map((offset) => LEFT + (total ? offset / total : 1) * (RIGHT - LEFT));
}

/**
 * `samples` are {at, ...values} in time order, and `series` maps a value's name to its label.
 * Unless `toScale`, a long quiet spell is cut short and marked, so that it does not squeeze out the rest.
 */
export function chart(title, note, samples, series, format, { least = 1, toScale = false } = {}) {
  const names = Object.keys(series);
  const times = samples.map((sample) => Date.parse(sample.at));
  const gaps = times.slice(1).map((time, n) => time - times[n]);
  const longest = toScale ? Infinity : Math.max(6 * gaps.toSorted((a, b) => a - b)[gaps.length >> 1], 1000);
  const xs = across(times, longest);
  const nearest = (x) => xs.reduce((best, each, n) => (Math.abs(each - x) < Math.abs(xs[best] - x) ? n : best), 0);
  const step = gridStep(Math.max(...samples.flatMap((sample) => names.map((name) => sample[name]))), least);
  const y = (value) => BOTTOM - (value / (4 * step)) * (BOTTOM - TOP);
  const span = times.at(-1) - times[0];
  const stamp = span > 864e5 ? monthDay : span > 6e5 ? minute : clock;

  const grid = [0, 1, 2, 3, 4].map((n) => [
    svg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(n * step), y2: y(n * step) }),
    svg("text", { x: LEFT - 8, y: y(n * step) + 4, "text-anchor": "end" }, format(n * step)),
  ]);
  const middle = nearest((LEFT + RIGHT) / 2);
  const label = (n, anchor) => svg("text", { x: xs[n], y: HEIGHT - 4, "text-anchor": anchor }, stamp(times[n]));
  const axis = [
    xs[0] === LEFT && label(0, "start"),
    LEFT + 80 < xs[middle] && xs[middle] < RIGHT - 80 && label(middle, "middle"),
    label(xs.length - 1, "end"),
    gaps.map((gap, n) => {
      const x = (xs[n] + xs[n + 1]) / 2;
      return gap > longest && svg("line", { class: "break", x1: x, x2: x, y1: TOP, y2: BOTTOM + 4 });
    }),
  ];
  const dots = names.map(() => svg("circle", { r: 3.5 }));
  const lines = names.map((name, n) => {
    const points = samples.map((sample, i) => `${xs[i].toFixed(1)},${y(sample[name]).toFixed(1)}`).join(" ");
    const area = svg("polygon", { points: `${xs[0]},${BOTTOM} ${points} ${RIGHT},${BOTTOM}` });
    return svg("g", { class: `series-${n}` }, area, svg("polyline", { points }), dots[n]);
  });

  const [legend, when] = [h("div.legend"), h("small")];
  function point(index) {
    const sample = samples[index];
    dots.forEach((dot, n) => dot.setAttribute("transform", `translate(${xs[index]} ${y(sample[names[n]])})`));
    const keys = names.map((name, n) => h(`span.key.series-${n}`, series[name], h("b", format(sample[name]))));
    legend.replaceChildren(...keys);
    when.textContent = moment(sample.at);
  }
  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    point(nearest(((event.clientX - box.left) / box.width) * WIDTH));
  }
  const onpointerleave = () => point(samples.length - 1);
  onpointerleave();

  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title, onpointermove, onpointerleave };
  const head = h("div.row", h("h2.grow", title), when);
  return h("section.card.chart", head, h("p.muted", note), svg("svg", frame, grid, axis, lines), legend);
}
