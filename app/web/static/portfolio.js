// The form that creates or changes a portfolio. The service parses typed holdings as it does a
// file, and a file is first shown as such text, so what is saved is what is shown.

import { callApi, createElement, navigateTo, runButtonAction } from "./dom.js";

const CONFLICT_STATUS = 409;
// These replace messages that speak of patterns, fractions and JSON values.
const MESSAGES_BY_FIELD = {
  name: "A name has no slash, and does not start with any of . = + - @",
  percent: "The weights may be in percent. Add % to each, or choose under `percent`. If they are units or market values, choose under `size`.",
  limits: "A limit is above 0, and under 100% of the value. There can be 20.",
};
const LIMIT_FIELD_NAMES = ["measure", "maximum", "unit", "level", "horizon"];

document.querySelectorAll("#portfolio-form").forEach(setUpPortfolioForm);

function setUpPortfolioForm(form) {
  const controls = form.elements;
  const stored = JSON.parse(form.dataset.portfolio ?? "null");
  const optionControls = [...form.querySelectorAll("[data-options] [name]")];
  const storedText = stored ? formatHoldings(stored.holdings) : "";
  const saveButton = form.querySelector("[data-save]");
  let unreadFile = null;

  if (stored) {
    controls.name.value = stored.name;
    controls.value.value = stored.value ?? "";
    controls.holdings.value = storedText;
    for (const limit of stored.limits) addLimitFields(form, limit);
  }

  function readHoldings(blob, extraOptions = {}) {
    const entries = optionControls.map(({ name, value }) => [name, value.trim()]);
    const options = [...entries, ...Object.entries(extraOptions)].filter(([, value]) => value);
    return callApi("POST", `/v1/holding-readings?${new URLSearchParams(options)}`, blob);
  }

  async function showFile(file) {
    unreadFile = file;
    // The stored value is not passed on, because the file may have another.
    const typedValue = controls.value.value === String(stored?.value) ? "" : controls.value.value;
    const reading = await readHoldings(file, { portfolio: stored?.name, value: typedValue });
    unreadFile = null;
    controls.holdings.value = formatHoldings(reading.holdings);
    controls.value.value = reading.value ?? "";
    controls.name.value ||= file.name.replace(/\.\w+$/, "");
    controls.file.value = ""; // so that the same file can be chosen again
    for (const control of optionControls) control.value = "";
    const notices = reading.warnings.map(({ message }) => createElement("p", { className: "notice" }, message));
    form.querySelector("[data-warnings]").replaceChildren(...notices);
  }

  /** Return the fields that differ from `stored`, so that an older tab undoes no other change. */
  async function buildChanges() {
    const fields = {
      name: controls.name.value.trim(),
      value: controls.value.value ? Number(controls.value.value) : null,
      limits: [...form.querySelectorAll("[data-limit]")].map(readLimit),
    };
    const text = controls.holdings.value;
    if (text !== storedText || optionControls.some((control) => control.value)) {
      const { holdings, value, percent } = await readHoldings(new Blob([text]), { value: fields.value });
      Object.assign(fields, { holdings, value, percent });
    }
    const isChanged = ([name, value]) => JSON.stringify(value) !== JSON.stringify(stored?.[name]);
    return Object.fromEntries(Object.entries(fields).filter(isChanged));
  }

  async function savePortfolio() {
    if (unreadFile) return showFile(unreadFile);
    const [method, path] = stored ? ["PATCH", stored.path] : ["POST", "/v1/portfolios"];
    const portfolio = await callApi(method, path, await buildChanges());
    await navigateTo(portfolio.links.page);
  }

  function runAction(action) {
    for (const control of controls) control.ariaInvalid = null;
    const rethrowAtControl = (error) => Promise.reject(markInvalidControl(form, error));
    runButtonAction(saveButton, form.querySelector("[role=alert]"), () => action().catch(rethrowAtControl));
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(savePortfolio);
  });
  form.addEventListener("input", ({ target }) => {
    if (target === controls.holdings) unreadFile = null;
  });
  form.addEventListener("change", ({ target }) => {
    const canSettleError = target === controls.value || optionControls.includes(target);
    const file = target === controls.file ? target.files[0] : canSettleError && unreadFile;
    if (file) runAction(() => showFile(file));
  });
  form.addEventListener("click", ({ target }) => {
    if (target.matches("[data-add-limit]")) addLimitFields(form).querySelector("input").focus();
    if (target.matches("[data-remove-limit]")) target.closest("[data-limit]").remove();
  });
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    const { files } = event.dataTransfer;
    if (!files.length) return;
    event.preventDefault();
    form.scrollIntoView({ block: "center" });
    runAction(async () => {
      if (files.length > 1) throw new Error("Drop one file of holdings at a time.");
      await showFile(files[0]);
    });
  });
}

/** Mark and focus the control that settles `error`, and return the error in the form's terms. */
function markInvalidControl(form, error) {
  const { field = "", message = error.message } = error.fieldErrors?.[0] ?? {};
  const [name, index] = field.replace(/^(body|query)\./, "").split(".");
  const limitControl = name === "limits" && form.querySelectorAll("[name=maximum]")[index];
  const namedControl = form.elements[error.status === CONFLICT_STATUS ? "name" : name];
  const control = limitControl || namedControl || form.elements.holdings;
  control.closest("details")?.setAttribute("open", "");
  control.ariaInvalid = "true";
  control.focus();
  error.message = (MESSAGES_BY_FIELD[name] ?? message).replaceAll(/`(\w+)`/g, (_, option) => `“${getLabel(form, option)}”`);
  return error;
}

function getLabel(form, name) {
  return form.elements[name]?.labels?.[0].firstChild.textContent.trim() ?? name;
}

/** Format `holdings` as the CSV text that parses to them. */
function formatHoldings(holdings) {
  const sizeName = holdings[0].weight === undefined ? "units" : "weight";
  const columns = {
    ticker: (holding) => (holding.cash ? "Cash" : (holding.ticker ?? holding.series.ticker ?? "?")),
    [sizeName]: ({ weight, units }) => (weight === undefined ? formatNumber(units) : `${formatNumber(100 * weight)}%`),
    exchange_rate: (holding) => holding.exchange_rate?.ticker,
    invert_exchange_rate: (holding) => holding.invert_exchange_rate && "true",
    label: ({ label }) => label && `"${label.replaceAll('"', '""')}"`,
  };
  const usedColumns = Object.entries(columns).filter(([, getCell]) => holdings.some(getCell));
  const rows = holdings.map((holding) => usedColumns.map(([, getCell]) => getCell(holding) || ""));
  return [usedColumns.map(([name]) => name), ...rows].map((cells) => cells.join(", ")).join("\n");
}

/** Format `number` without three decimals, which could be read as a group of thousands. */
function formatNumber(number) {
  return String(roundNumber(number)).replace(/\.\d{3}$/, "$&0");
}

function roundNumber(number) {
  return Number(number.toPrecision(12));
}

function addLimitFields(form, limit) {
  const fields = form.querySelector("template").content.firstElementChild.cloneNode(true);
  form.querySelector("[data-limits]").append(fields);
  if (limit) {
    const maximum = roundNumber(limit.maximum * (limit.unit === "money" ? 1 : 100));
    const values = { ...limit, maximum, level: roundNumber(100 * limit.level) };
    for (const name of LIMIT_FIELD_NAMES) fields.querySelector(`[name=${name}]`).value = values[name];
  }
  return fields;
}

function readLimit(fields) {
  const [measure, maximum, unit, level, horizon] = LIMIT_FIELD_NAMES.map(
    (name) => fields.querySelector(`[name=${name}]`).value,
  );
  return {
    measure,
    maximum: roundNumber(maximum / (unit === "money" ? 1 : 100)),
    unit,
    level: roundNumber(level / 100),
    horizon: Number(horizon),
  };
}
