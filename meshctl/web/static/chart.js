// One member's load over time: the owner's, the mesh's on top of it, when it was busy, and the moves.

import { h } from "./dom.js";
import { clock } from "./parts.js";

const WIDTH = 300;
const HEIGHT = 100;
const LANE = 16; // above the load, for the marks

// A shape for each run of known values, so that an unknown time stays blank.
function area(values) {
  const x = (at) => ((at * WIDTH) / values.length).toFixed(1);
  const steps = values.map((value, at) => {
    if (value === null) return "";
    const y = HEIGHT - Math.min(value, 100);
    const begin = values[at - 1] == null ? `M${x(at)} ${HEIGHT}V${y}` : "";
    const end = values[at + 1] == null ? `H${x(at + 1)}V${HEIGHT}Z` : "";
    return `${begin}L${x(at + 0.5)} ${y}${end}`;
  });
  return steps.join("");
}

function bands(values) {
  const width = WIDTH / values.length;
  return values.map((value, at) => (value ? `M${at * width} ${-LANE}h${width}V${HEIGHT}h${-width}Z` : "")).join("");
}

function mark({ seq, at, arrived, text, time }) {
  const x = Math.min(at * WIDTH, WIDTH - 4);
  const arrow = arrived ? `M${x - 4} -12h8l-4 9z` : `M${x - 4} -3h8l-4 -9z`;
  return h("g.move", { "data-key": seq, class: arrived ? "arrived" : "left" },
    h("title", {}, `${clock(time)} ${text}`),
    h("line", { x1: x, x2: x, y1: -3, y2: HEIGHT }),
    h("path", { d: arrow }));
}

export function chart({ name, chart: { owner, mesh, busy }, moves }, span) {
  const both = owner.map((value, at) => (value === null ? null : value + mesh[at]));
  const label = `Load of ${name} over the last ${span}; moves: ${moves.length}`;
  const viewBox = `0 ${-LANE} ${WIDTH} ${LANE + HEIGHT}`;
  const frame = { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h("svg.chart", frame,
    h("path.busy", { d: bands(busy) }),
    [0, HEIGHT / 2].map((y) => h("line.grid", { x1: 0, x2: WIDTH, y1: y, y2: y })),
    h("path.mesh", { d: area(both) }),
    h("path.owner", { d: area(owner) }),
    moves.map(mark));
}
