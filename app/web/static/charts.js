// Renders each figure's Vega-Lite chart at the width of its card, in the system's theme.

import { callApi, createElement } from "./dom.js";

// The API's bounds on a chart's width, in pixels.
const MIN_WIDTH = 260;
const MAX_WIDTH = 2400;
const RESIZE_DEBOUNCE_MS = 200;

const darkMode = matchMedia("(prefers-color-scheme: dark)");
const renderStates = new WeakMap(); // figure -> { query, finalize }, for its latest render

/** Render `figures` now, and again when the window's size or the theme changes. */
export function setUpCharts(figures) {
  const renderAll = () => figures.forEach(renderChart);
  let resizeTimer;
  addEventListener("resize", () => {
    clearTimeout(resizeTimer);
    resizeTimer = setTimeout(renderAll, RESIZE_DEBOUNCE_MS);
  });
  darkMode.addEventListener("change", renderAll);
  renderAll();
}

async function renderChart(figure) {
  const plot = figure.querySelector(".plot");
  const width = Math.min(Math.max(plot.clientWidth, MIN_WIDTH), MAX_WIDTH);
  const query = `&width=${width}&theme=${darkMode.matches ? "dark" : "light"}&title=false`;
  if (renderStates.get(figure)?.query === query) return;
  renderStates.get(figure)?.finalize?.();
  renderStates.set(figure, { query });
  try {
    const vegaImport = import(`./vega.js?v=${document.body.dataset.version}`);
    const [spec] = await Promise.all([callApi("GET", figure.dataset.chart + query), vegaImport]);
    if (renderStates.get(figure).query !== query) return; // superseded by a later render
    // The Content Security Policy allows neither generated code nor injected styles.
    const { finalize } = await window.vegaEmbed(plot, spec, {
      renderer: "svg",
      actions: false,
      ast: true,
      defaultStyle: false,
      tooltip: { disableDefaultStyle: true },
    });
    renderStates.get(figure).finalize = finalize;
  } catch (error) {
    const message = `No chart: ${error.message}`;
    plot.replaceChildren(createElement("p", { className: "notice bad" }, message));
  }
  plot.ariaBusy = "false";
}
