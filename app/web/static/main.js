// The entry point: attaches behaviour to the elements that declare it with ids and data attributes.

import { setUpCharts } from "./charts.js";
import { callApi, createElement, navigateTo, runButtonAction } from "./dom.js";
import { setUpRequestForm } from "./form.js";
import { setUpRenameDialog, setUpSplitForm } from "./ticker.js";
import { setUpUploadDialog } from "./upload.js";

const COPY_CONFIRMATION_MS = 1500;
const RELOAD_DELAY_MS = 2000;
const RUN_POLL_INTERVAL_MS = 1000;

setUpCharts([...document.querySelectorAll("[data-chart]")]);
document.querySelectorAll("#request").forEach(setUpRequestForm);
document.querySelectorAll("#upload").forEach(setUpUploadDialog);
document.querySelectorAll("#rename").forEach(setUpRenameDialog);
document.querySelectorAll("[data-split-date]").forEach(setUpSplitForm);
document.querySelectorAll("[data-events]").forEach(streamJobProgress);
document.querySelectorAll("[data-run]").forEach(pollRunProgress);
document.querySelectorAll("[data-search]").forEach(omitEmptyQueryParameters);

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copyPrecedingText(target);
  if (target.matches("[data-method]")) sendButtonRequest(target);
});

/** Send the API request in the data attributes of `button`, and then navigate. */
function sendButtonRequest(button) {
  const { method, path, body, confirm: confirmationText, then: redirectPath } = button.dataset;
  if (confirmationText && !window.confirm(confirmationText)) return;
  const alertElement =
    button.closest("dialog")?.querySelector("[role=alert]") ?? document.querySelector("#alert");
  runButtonAction(button, alertElement, async () => {
    const response = await callApi(method, path, body && JSON.parse(body));
    await navigateTo(redirectPath ?? response?.links?.page ?? location.pathname);
  });
}

/** Select the element before `button`, and copy its text to the clipboard. */
async function copyPrecedingText(button) {
  const source = button.previousElementSibling;
  getSelection().selectAllChildren(source);
  if (!navigator.clipboard) return; // it exists only in a secure context
  await navigator.clipboard.writeText(source.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), COPY_CONFIRMATION_MS);
}

/** Update `card` from its job's server-sent events, and reload the page when the job ends. */
function streamJobProgress(card) {
  const eventSource = new EventSource(card.dataset.events);
  addEventListener("pagehide", () => eventSource.close());
  eventSource.onmessage = ({ data }) => {
    const { status, progress } = JSON.parse(data);
    if (!["queued", "running"].includes(status)) {
      eventSource.close();
      location.reload();
      return;
    }
    card.querySelector("progress").value = progress;
    card.querySelector("output").value = `${Math.floor(100 * progress)}%`;
    const badge = createElement("span", { className: `badge ${status}` }, status);
    document.querySelector("[data-status]").replaceChildren(badge);
  };
  // The browser reconnects automatically, unless the job no longer exists.
  eventSource.onerror = () => {
    if (eventSource.readyState === EventSource.CLOSED) {
      setTimeout(() => location.reload(), RELOAD_DELAY_MS);
    }
  };
}

/** Update `card` by polling its schedule run, and reload the page when the run finishes. */
async function pollRunProgress(card) {
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, RUN_POLL_INTERVAL_MS));
    const run = await callApi("GET", card.dataset.run).catch(() => null);
    if (!run || run.finished_at) break;
    const finishedCount = run.items.filter((item) => item.finished_at).length;
    card.querySelector("progress").value = finishedCount / run.items.length;
    card.querySelector("output").value = `${finishedCount} of ${run.items.length}`;
  }
  location.reload();
}

function omitEmptyQueryParameters(searchForm) {
  searchForm.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) {
      if (!value) formData.delete(name);
    }
  });
}
