// The forms on a ticker's page: renaming it, and answering a question about a split.

import { callApi, navigateTo, runButtonAction } from "./dom.js";

/** Open `dialog` from the page's Rename button, and navigate to the renamed ticker. */
export function setUpRenameDialog(dialog) {
  const form = dialog.querySelector("form");
  document.querySelector("[data-open-rename]").onclick = () => {
    dialog.showModal();
    form.symbol.select();
  };
  form.querySelector("[data-close]").onclick = () => dialog.close();
  form.onsubmit = (event) => {
    event.preventDefault();
    runButtonAction(event.submitter, form.querySelector("[role=alert]"), async () => {
      const patch = { symbol: form.symbol.value.trim() };
      const { symbol } = await callApi("PATCH", form.dataset.path, patch);
      await navigateTo(`/tickers/${encodeURIComponent(symbol)}`);
    });
  };
}

/** Send the ratio in `form`, or the value of the pressed button, as the answer for its date. */
export function setUpSplitForm(form) {
  form.onsubmit = (event) => {
    event.preventDefault();
    runButtonAction(event.submitter, document.querySelector("#alert"), async () => {
      const ratio = Number(event.submitter.value || form.ratio.value);
      await callApi("PATCH", form.dataset.path, { splits: { [form.dataset.splitDate]: ratio } });
      location.reload();
    });
  };
}
