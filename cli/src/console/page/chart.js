// A figure over time.

import { clock, count, h, quiet, svg } from "./dom.js";

const [WIDTH, HEIGHT] = [600, 100];

// `points` are [time in ms, value], oldest first.
export function chart(points, unit) {
  if (points.length < 2) return quiet("Collecting the first figures…");
  const [first, last] = [points[0], points.at(-1)];
  const peak = Math.max(...points.map(([, value]) => value));
  const x = (ms) => (WIDTH * (ms - first[0])) / (last[0] - first[0]);
  const y = (value) => HEIGHT - 2 - ((HEIGHT - 4) * value) / (peak || 1);
  const line = `M${points.map(([ms, value]) => `${x(ms).toFixed(1)},${y(value).toFixed(1)}`).join("L")}`;
  const label = `${count(last[1])} ${unit} now, and ${count(peak)} at most`;
  return [
    h("p", { class: "figure" }, h("strong", {}, count(last[1])), ` ${unit}`, h("span", {}, `peak ${count(peak)}`)),
    svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      svg("path", { class: "area", d: `${line}V${HEIGHT}H0Z` }),
      svg("path", { class: "line", d: line }),
    ),
    h("p", { class: "axis" }, h("span", {}, clock(first[0])), h("span", {}, clock(last[0]))),
  ];
}

// Events a second, from a counter that starts again when the processor does.
export function throughput(history) {
  return history.slice(1).map((sample, at) => {
    const events = sample.events >= history[at].events ? sample.events - history[at].events : sample.events;
    return [sample.at_ms, (1000 * events) / Math.max(1, sample.at_ms - history[at].at_ms)];
  });
}
