// Drawing a Vega-Lite chart, with the figures that belong beside it.

import { byId, element, showItems, showPairs } from "./dom.js";
import { narrowed } from "./narrow.js";

const plot = byId("plot");
const LEAST_ZOOM = 0.85; // below this, text is too small to read
// With `ast`, Vega interprets its expressions, so the page's policy can forbid eval.
const EMBEDDING = { renderer: "svg", actions: false, defaultStyle: false, tooltip: false, hover: false, ast: true };
let shown = null;

async function rendered(chart) {
  const { default: embed } = await import("./vega.js");
  const stage = element("div");
  const drawn = await embed(stage, structuredClone(chart), EMBEDDING);
  const svg = stage.querySelector("svg").cloneNode(true);
  drawn.finalize();
  return svg;
}

/** The chart is drawn out of sight and swapped in whole, so that sliding never flickers. */
export async function draw({ usermeta, ...chart }, signal) {
  const room = plot.clientWidth;
  let svg = await rendered(chart);
  if (svg.getAttribute("width") * LEAST_ZOOM > room) svg = await rendered(narrowed(chart, room));
  if (signal.aborted) return;
  svg.style.setProperty("--width", `${svg.getAttribute("width")}px`);
  shown = { chart, room };
  plot.replaceChildren(svg);
  plot.ariaLabel = chart.description;
}

export function showFacts(facts, warnings = [], remarks = []) {
  showPairs("facts", Object.entries(facts));
  byId("remarks").textContent = remarks.join("\n");
  showItems("warnings", warnings);
}

export function clearPlot() {
  shown = null;
  plot.replaceChildren();
  showFacts({});
}

let resizing;
onresize = () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    const before = shown;
    if (before && before.room !== plot.clientWidth) draw(before.chart, { get aborted() { return shown !== before; } });
  }, 150);
};
