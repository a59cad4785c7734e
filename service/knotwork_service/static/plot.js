// Drawing a Vega-Lite chart, with the figures that belong under it.

import { byId, element, short } from "./dom.js";

const plot = byId("plot");
const MOST_ZOOM = 1.25;
// With `ast`, Vega interprets its expressions, so the page's policy can forbid eval.
const EMBEDDING = { renderer: "svg", actions: false, defaultStyle: false, tooltip: false, hover: false, ast: true };
let shown = null;

/** The chart is drawn out of sight and swapped in whole, so that sliding never flickers. */
export async function draw({ usermeta, ...chart }, signal) {
  const { default: embed } = await import("./vega.js");
  const stage = element("div");
  const drawn = await embed(stage, chart, EMBEDDING);
  if (signal.aborted) return drawn.finalize();
  const svg = stage.querySelector("svg");
  svg.style.width = `${svg.getAttribute("width") * MOST_ZOOM}px`;
  shown?.finalize();
  shown = drawn;
  plot.replaceChildren(svg);
  plot.ariaLabel = chart.description;
}

export function showFacts(facts, warnings = []) {
  const fact = ([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, typeof value === "number" ? short(value) : value));
  byId("facts").replaceChildren(...Object.entries(facts).filter(([, value]) => value != null).map(fact));
  byId("warnings").replaceChildren(...warnings.map(({ message }) => element("li", {}, message)));
}

export function clearPlot() {
  plot.replaceChildren();
  showFacts({});
}
