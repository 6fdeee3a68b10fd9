// The watchlist: selecting and running tickers, and keeping the page current without reloading it.
// The service filters and sorts, so the page, its address and its CSV file always agree.

import { callApi, runButtonAction } from "./dom.js";

const BUSY_REFRESH_MS = 1500;
const IDLE_REFRESH_MS = 60_000;
const SEARCH_DELAY_MS = 150;

const alertElement = document.querySelector("#alert");
const searchInput = document.querySelector("#search");
const selectedSymbols = new Set();
let lastClickedSymbol;
let refreshTimer;
let refreshController;

const listRows = (root = document) => [...root.querySelectorAll("tr[data-symbol]")];
const listShownSymbols = () => listRows().map((row) => row.dataset.symbol);

/** Return the symbols that the toolbar acts on: those selected, or else all that are shown. */
function listTargetSymbols() {
  return selectedSymbols.size ? [...selectedSymbols] : listShownSymbols();
}

function renderSelection() {
  const rows = listRows();
  const selectedCount = rows.filter((row) => selectedSymbols.has(row.dataset.symbol)).length;
  for (const row of rows) row.querySelector("input").checked = selectedSymbols.has(row.dataset.symbol);
  Object.assign(document.querySelector("#select-all"), {
    checked: selectedCount > 0 && selectedCount === rows.length,
    indeterminate: selectedCount > 0 && selectedCount < rows.length,
  });
  const targetCount = listTargetSymbols().length;
  const output = document.querySelector("#target-count");
  if (!output) return; // the key is read-only
  output.value = `${targetCount} ${selectedSymbols.size ? "selected" : "shown"}:`;
  for (const button of document.querySelectorAll("[data-batch]")) button.hidden = !targetCount;
}

function updateSelection(symbols, isSelected) {
  for (const symbol of symbols) selectedSymbols[isSelected ? "add" : "delete"](symbol);
  renderSelection();
}

/** Return the shown symbols from the last clicked one to `symbol`, for a click with Shift. */
function listSymbolRange(symbol) {
  const symbols = listShownSymbols();
  const indices = [symbols.indexOf(lastClickedSymbol), symbols.indexOf(symbol)];
  if (indices.includes(-1)) return [symbol];
  return symbols.slice(Math.min(...indices), Math.max(...indices) + 1);
}

/** Replace the parts of the page that differ from `page`. The others keep their focus and hover. */
function patchPage(page) {
  const focusedId = document.activeElement.id;
  const replaceIfChanged = (element, replacement) => {
    if (!element.isEqualNode(replacement)) element.replaceWith(replacement);
  };
  for (const region of document.querySelectorAll("[data-live]")) {
    replaceIfChanged(region, page.getElementById(region.id));
  }
  const rows = listRows();
  const newRows = listRows(page);
  if (String(listShownSymbols()) === String(newRows.map((row) => row.dataset.symbol))) {
    rows.forEach((row, index) => replaceIfChanged(row, newRows[index]));
  } else {
    document.querySelector("#ticker-rows").replaceChildren(...newRows);
  }
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  renderSelection();
}

async function refreshPage() {
  clearTimeout(refreshTimer);
  refreshController?.abort();
  const { signal } = (refreshController = new AbortController());
  try {
    const response = await fetch(location.href, { signal, headers: { Accept: "text/html" } });
    if (response.status >= 500) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.querySelector("#ticker-rows")) return location.reload(); // signed out, or now empty
    patchPage(page);
    document.querySelector("#offline").hidden = true;
  } catch {
    if (signal.aborted) return;
    document.querySelector("#offline").hidden = false;
  }
  scheduleRefresh();
}

function scheduleRefresh() {
  const delay = document.querySelector("[data-busy]") ? BUSY_REFRESH_MS : IDLE_REFRESH_MS;
  refreshTimer = setTimeout(() => document.hidden || refreshPage(), delay);
}

/** Show the view at `url`, with the search text that is typed now. */
function showView(url) {
  const view = new URL(url);
  view.searchParams.delete("search");
  if (searchInput.value.trim()) view.searchParams.set("search", searchInput.value);
  history.replaceState(null, "", view);
  refreshPage();
}

function postAndRefresh(button, path, body) {
  runButtonAction(button, alertElement, async () => {
    await callApi("POST", path, body);
    if (button.dataset.batch) selectedSymbols.clear();
    await refreshPage();
  });
}

function handleClick(event) {
  const { target } = event;
  const { batch: batchKind, post: path } = target.dataset;
  const symbol = target.closest("tr[data-symbol]")?.dataset.symbol;
  if (target.id === "select-all") {
    if (!target.checked) selectedSymbols.clear();
    updateSelection(listShownSymbols(), target.checked);
  } else if (symbol && target.type === "checkbox") {
    updateSelection(event.shiftKey ? listSymbolRange(symbol) : [symbol], target.checked);
    lastClickedSymbol = symbol;
  } else if (batchKind) {
    postAndRefresh(target, "/v1/batches", { kind: batchKind, tickers: listTargetSymbols() });
  } else if (batchKind === "") {
    const query = new URLSearchParams(listTargetSymbols().map((ticker) => ["ticker", ticker]));
    location.assign(`/new/batch?${query}`);
  } else if (path) {
    postAndRefresh(target, path, symbol && { series: { ticker: symbol } });
  } else if (target.closest("a[data-view]") && !(event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    showView(target.closest("a").href);
  }
}

if (searchInput) {
  let searchTimer;
  searchInput.addEventListener("input", () => {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(() => showView(location.href), SEARCH_DELAY_MS);
  });
  document.addEventListener("click", handleClick);
  document.addEventListener("visibilitychange", () => document.hidden || refreshPage());
  renderSelection();
  scheduleRefresh();
}
