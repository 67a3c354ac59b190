// The relative residual against the iteration, on a logarithmic scale.

import { byId } from "./dom.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [44, 424, 10, 204];
const MOST_POINTS = 1000;

function shape(tag, attributes, ...text) {
  const made = document.createElementNS(byId("plot").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...text);
  return made;
}

/** 1, 2 or 5 times a power of ten, that cuts `range` into at most five parts. */
function tickStep(range) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, range / 5)));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => 5 * step >= range);
}

/** `history` is pairs of an iteration and its residual. */
export function plot(history) {
  const stride = Math.ceil(history.length / MOST_POINTS);
  const points = history
    .filter((_, at) => at % stride === 0 || at === history.length - 1)
    .filter(([, residual]) => residual > 0 && Number.isFinite(residual))
    .map(([iteration, residual]) => [iteration, Math.log10(residual)]);
  const powers = points.map(([, power]) => power);
  const [low, high] = [Math.floor(Math.min(-8, ...powers)), Math.ceil(Math.max(0, ...powers))];
  const last = Math.max(5, points.at(-1)?.[0] ?? 0);
  const x = (iteration) => LEFT + ((RIGHT - LEFT) * iteration) / last;
  const y = (power) => TOP + ((BOTTOM - TOP) * (high - power)) / (high - low);

  const parts = [];
  const powerStep = tickStep(high - low);
  for (let power = high - (high % powerStep); power >= low; power -= powerStep) {
    const label = { x: LEFT - 8, y: y(power) + 4, "text-anchor": "end" };
    parts.push(shape("line", { x1: LEFT, x2: RIGHT, y1: y(power), y2: y(power) }));
    parts.push(shape("text", label, power ? `1e${power}` : "1"));
  }
  for (let iteration = 0; iteration <= last; iteration += tickStep(last)) {
    parts.push(shape("text", { x: x(iteration), y: BOTTOM + 20, "text-anchor": "middle" }, iteration));
  }
  const corners = points.map(([iteration, power]) => [x(iteration), y(power)]);
  if (corners.length) {
    const [cx, cy] = corners.at(-1);
    parts.push(shape("polyline", { points: corners.join(" ") }), shape("circle", { cx, cy, r: 3.5 }));
  }
  byId("plot").replaceChildren(...parts);
}
