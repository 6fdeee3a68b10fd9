// One price file in the upload dialog: its options, its errors, and what was stored.

import { callApi, createElement, showError } from "./dom.js";

const MAX_SYMBOL_LENGTH = 40;
const CONFLICT_STATUS = 409;
const QUOTED_NAME = /`(\w+)`/g; // how the API's messages name an option or its value

export class FileUpload {
  storedSymbols = [];
  #hasChosenMode = false;

  /** Show `file` in `form`. It goes to `pageSymbol`, or else to a ticker named after the file. */
  constructor(file, form, pageSymbol) {
    this.file = file;
    this.form = form;
    this.conflictPanel = form.querySelector("[data-conflict]");
    form.querySelector("h3").textContent = file.name;
    form.symbol.value = pageSymbol || deriveSymbol(file.name);
    form.oninput = ({ target }) => {
      this.#hasChosenMode ||= target === form.mode;
      this.conflictPanel.hidden = true; // the question was about the previous symbol and options
      this.#enableControls();
    };
    this.#enableControls();
    this.modeDetection = pageSymbol ? null : this.#detectMode();
  }

  /** Whether the file is neither stored nor waiting for an answer. */
  get isPending() {
    return !this.storedSymbols.length && this.conflictPanel.hidden;
  }

  /** Store the file, and show the outcome. `conflictPolicy` applies if it would replace prices. */
  async send(conflictPolicy = "reject") {
    await this.modeDetection;
    const { form } = this;
    this.#clearError();
    const entries = [...new FormData(form)].filter(([, value]) => value.trim());
    // The mode is "import", or else the HTTP method: PUT replaces prices and POST appends.
    const { mode, symbol = "", ...options } = Object.fromEntries(entries);
    const isImport = mode === "import";
    if (!isImport && !symbol) return this.#showErrorAt(form.symbol, "Enter a symbol.");
    if (mode !== "POST") options.on_conflict = conflictPolicy;
    const path = isImport ? "/v1/imports" : `/v1/tickers/${encodeURIComponent(symbol.trim())}/prices`;
    let response;
    try {
      const url = `${path}?${new URLSearchParams(options)}`;
      response = await callApi(isImport ? "POST" : mode, url, this.file);
    } catch (error) {
      if (error.status !== CONFLICT_STATUS || options.on_conflict !== "reject") {
        return this.#showError(error);
      }
      this.conflictPanel.querySelector(".notice").textContent = this.#reword(error.message);
      this.conflictPanel.hidden = false;
      return;
    }
    this.storedSymbols = (response.tickers ?? [response]).map((ticker) => ticker.symbol);
    this.conflictPanel.hidden = true;
    form.querySelector("[data-choices]").hidden = true;
    const summary = isImport ? this.#summarizeImport(response) : this.#summarizeTicker(response);
    form.querySelector("[data-outcome]").replaceChildren(...summary);
  }

  async #detectMode() {
    const layout = await callApi("POST", "/uploads/layout", this.file).catch(() => null);
    if (!(layout?.ticker_count > 1) || this.#hasChosenMode) return;
    this.form.mode.value = "import";
    this.#enableControls();
  }

  #enableControls() {
    const { mode, symbol, overlap, force } = this.form;
    symbol.disabled = mode.value === "import";
    overlap.disabled = mode.value !== "POST";
    force.disabled = overlap.disabled;
    for (const control of [symbol, overlap, force]) control.parentElement.hidden = control.disabled;
  }

  #findControl(name) {
    const control = this.form.elements.namedItem(name);
    return control && !control.disabled ? control : null;
  }

  /** Replace the options in the API's `message` with their labels, and drop its advice on routes. */
  #reword(message) {
    const sentences = message.split(/(?<=\.)\s+/).filter((sentence) => !sentence.includes("/v1/"));
    return sentences.join(" ").replace(QUOTED_NAME, (_, name) => {
      const label = this.form.elements.namedItem(name)?.previousElementSibling;
      const option = [...this.form.querySelectorAll("option")].find(({ value }) => value === name);
      return `“${(label ?? option)?.textContent ?? name}”`;
    });
  }

  /** Show `error` at the control that settles it, or else below the form. */
  #showError(error) {
    const [fieldError] = error.fieldErrors ?? [];
    const message = fieldError?.message ?? error.message;
    const names = [fieldError?.field, ...[...message.matchAll(QUOTED_NAME)].map(([, name]) => name)];
    if (message.includes("/v1/")) names.push("mode"); // another route is another mode
    const control = names.map((name) => this.#findControl(name)).find(Boolean);
    error.message = this.#reword(message);
    if (control) this.#showErrorAt(control, error.message);
    else showError(this.form.querySelector("[role=alert]"), error);
  }

  #showErrorAt(control, message) {
    control.ariaInvalid = "true";
    control.after(createElement("small", { className: "error" }, message));
    control.closest("details")?.setAttribute("open", "");
  }

  #clearError() {
    this.form.querySelector("[role=alert]").hidden = true;
    this.form.querySelector("small.error")?.remove();
    this.form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  }

  #createWarnings(warnings, prefix = "") {
    return warnings.map(({ message }) =>
      createElement("p", { className: "notice" }, prefix + this.#reword(message)),
    );
  }

  #summarizeImport({ tickers, warnings }) {
    const warningElements = [
      ...this.#createWarnings(warnings),
      ...tickers.flatMap((ticker) => this.#createWarnings(ticker.warnings, `${ticker.symbol}: `)),
    ];
    const symbols = tickers.map(formatImportedSymbol).join(", ");
    const message = `Stored ${tickers.length} ticker${tickers.length === 1 ? "" : "s"}: ${symbols}.`;
    const className = warningElements.length ? "muted" : "notice good";
    return [...warningElements, createElement("p", { className }, message)];
  }

  #summarizeTicker({ symbol, rows, first_date, last_date, warnings, reading }) {
    const link = createElement("a", { href: `/tickers/${encodeURIComponent(symbol)}` }, symbol);
    const message = ` has ${rows} closes, from ${first_date} to ${last_date}.`;
    return [
      createElement("p", { className: "notice good" }, link, message),
      createElement("p", { className: "muted" }, reading?.summary),
      ...this.#createWarnings(warnings),
    ];
  }
}

/** Convert `fileName`, without its extension, to a ticker symbol. */
function deriveSymbol(fileName) {
  return fileName
    .replace(/\.\w+$/, "")
    .replace(/[^\w^=.&+-]+/g, "-")
    .replace(/^[^A-Za-z0-9^]+/, "")
    .slice(0, MAX_SYMBOL_LENGTH)
    .toUpperCase();
}

/** Return the symbol of `ticker`, with the file's name for it if that differs. */
function formatImportedSymbol({ symbol, reading }) {
  return reading?.ticker && reading.ticker !== symbol ? `${symbol} (${reading.ticker})` : symbol;
}
