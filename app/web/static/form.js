// Keeps a request's form in step with the server, which renders it, and submits its request.
// The controls are the only state: see app/web/forms.

import { ApiError, callApi, navigateTo, runButtonAction, sendRequest, showError } from "./dom.js";
import { Idiomorph } from "./vendor/idiomorph.js";

const MORPH_OPTIONS = {
  callbacks: {
    // A section that the user opened stays open.
    beforeAttributeUpdated: (name, _, change) => !(name === "open" && change === "remove"),
  },
};

/** Update `form` after each change, restore it after Back, and handle its submission. */
export function setUpRequestForm(form) {
  const { updatePath, apiMethod, apiPath } = form.dataset;
  const alertElement = form.querySelector("#request-alert");
  const keepsDraft = apiMethod === "POST"; // a form that edits something shows what is stored
  let pendingUpdate = Promise.resolve();
  let pendingClick = Promise.resolve();
  let idempotency = {};

  function readEntries() {
    const data = new FormData(form);
    return Object.fromEntries([...data.keys()].map((name) => [name, data.getAll(name)]));
  }

  function saveDraft() {
    if (keepsDraft) history.replaceState({ entries: readEntries() }, "");
  }

  async function render(draft) {
    let entries, html;
    do {
      entries = readEntries();
      const response = await sendRequest("POST", updatePath, JSON.stringify({ entries, ...draft }));
      html = await response.text();
      await pendingClick;
    } while (JSON.stringify(entries) !== JSON.stringify(readEntries())); // typed in the meantime
    const update = new DOMParser().parseFromString(html, "text/html");
    const [oldFields, newFields] = [form, update].map((root) => root.querySelector("fieldset"));
    Idiomorph.morph(oldFields, newFields, MORPH_OPTIONS);
    const command = update.querySelector("[data-command]").content.textContent;
    document.querySelector("[data-curl] pre").textContent = command;
    alertElement.hidden = true;
    saveDraft();
  }

  /** Render the form after the earlier updates. `draft` adds to, or replaces, its entries. */
  function queueUpdate(draft = {}) {
    form.ariaBusy = "true";
    const update = pendingUpdate.then(() => render(draft));
    const settled = update.catch((error) => showError(alertElement, error)).then(() => {
      if (pendingUpdate === settled) form.ariaBusy = "false";
    });
    pendingUpdate = settled;
    return update;
  }

  async function submitRequest() {
    await queueUpdate({ is_submitting: true });
    const body = form.querySelector("#request-body")?.value;
    if (body) {
      // A retry after a lost response must not create a second job or schedule.
      if (idempotency.body !== body) idempotency = { body, key: createRandomKey() };
      try {
        const headers = { "Idempotency-Key": idempotency.key };
        const response = await callApi(apiMethod, apiPath, body, headers);
        idempotency = {};
        return await navigateTo(response.links.page);
      } catch (error) {
        if (!(error instanceof ApiError && error.fieldErrors.length)) throw error;
        await queueUpdate({ is_submitting: true, errors: error.fieldErrors });
      }
    }
    form.querySelector("[aria-invalid=true], [data-invalid]")?.focus();
  }

  const updateInBackground = (draft) => queueUpdate(draft).catch(() => {}); // already displayed
  // Pressing a button blurs a field, whose update must not move that button before its release.
  form.onpointerdown = ({ target }) => {
    if (!target.matches("button, summary")) return;
    pendingClick = new Promise((resolve) => {
      for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
        addEventListener(type, () => setTimeout(resolve), { once: true });
      }
    });
  };
  form.oninput = saveDraft;
  form.onchange = () => void updateInBackground();
  form.onclick = ({ target }) => {
    if (target.dataset.action) updateInBackground({ action: target.dataset.action });
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    runButtonAction(form.querySelector(".primary"), alertElement, submitRequest);
  };
  if (keepsDraft && history.state?.entries) {
    form.inert = true;
    updateInBackground({ entries: history.state.entries }).then(() => (form.inert = false));
  }
}

// `crypto.randomUUID` exists only in a secure context.
const createRandomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
