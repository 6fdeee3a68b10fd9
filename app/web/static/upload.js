// Uploads the price files that are dropped on the page or selected in the file picker.

import { callApi, navigateTo, runButtonAction } from "./dom.js";
import { FileUpload } from "./file-upload.js";

/** Open `dialog` with a form for each file that is dropped or selected, and store the files. */
export function setUpUploadDialog(dialog) {
  const fileInput = document.querySelector("#file");
  const alertElement = dialog.querySelector("#upload-alert");
  const [fileList, sendButton, recommendButton, closeButton] = [
    "files", "send", "recommend", "close",
  ].map((name) => dialog.querySelector(`[data-${name}]`));
  let uploads = [];

  const listStoredSymbols = () => [...new Set(uploads.flatMap((upload) => upload.storedSymbols))];

  function updateButtons() {
    const symbolCount = listStoredSymbols().length;
    sendButton.hidden = !uploads.some((upload) => upload.isPending);
    recommendButton.hidden = !symbolCount;
    recommendButton.textContent = symbolCount > 1 ? `Recommend all ${symbolCount}` : "Recommend";
  }

  /** Run `action`, which stores files, and then move the focus to what needs the user next. */
  function runUploadAction(button, action) {
    return runButtonAction(button, alertElement, async () => {
      await action().finally(updateButtons);
      const invalidControl = dialog.querySelector("[aria-invalid=true]");
      // While a question is open, a repeated Enter must replace nothing.
      const isDone = uploads.every((upload) => upload.storedSymbols.length);
      (invalidControl ?? (isDone ? recommendButton : closeButton)).focus({ preventScroll: isDone });
    });
  }

  function sendPendingFiles() {
    runUploadAction(sendButton, async () => {
      for (const upload of uploads.filter(({ isPending }) => isPending)) await upload.send();
    });
  }

  function addFiles(files) {
    if (!files.length) return;
    if (!dialog.open) uploads = [];
    const pageSymbol = files.length === 1 ? dialog.dataset.symbolDefault : "";
    for (const file of files) {
      const form = dialog.querySelector("template").content.firstElementChild.cloneNode(true);
      const upload = new FileUpload(file, form, pageSymbol);
      uploads.push(upload);
      form.addEventListener("input", updateButtons);
      form.onsubmit = (event) => {
        event.preventDefault();
        sendPendingFiles();
      };
      for (const button of form.querySelectorAll("[data-conflict] button")) {
        button.onclick = () => runUploadAction(button, () => upload.send(button.value));
      }
    }
    fileList.replaceChildren(...uploads.map(({ form }) => form));
    alertElement.hidden = true;
    updateButtons();
    if (!dialog.open) dialog.showModal();
  }

  async function recommendStoredTickers() {
    const tickers = listStoredSymbols();
    if (tickers.length > 1) {
      await callApi("POST", "/v1/batches", { kind: "recommendation", tickers });
      return navigateTo("/"); // the watchlist shows the batch's progress and its verdicts
    }
    const job = await callApi("POST", "/v1/recommendations", { series: { ticker: tickers[0] } });
    return navigateTo(job.links.page);
  }

  document.querySelector("[data-choose-file]").onclick = () => fileInput.click();
  fileInput.onchange = () => addFiles([...fileInput.files]);
  fileInput.onclick = () => (fileInput.value = ""); // so that the same file can be selected again
  for (const eventType of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(eventType, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", eventType === "dragover");
      if (eventType === "drop") addFiles([...event.dataTransfer.files]);
    });
  }
  sendButton.onclick = sendPendingFiles;
  recommendButton.onclick = () =>
    runButtonAction(recommendButton, alertElement, recommendStoredTickers);
  closeButton.onclick = () => dialog.close();
  dialog.onclose = () => {
    if (listStoredSymbols().length) location.reload();
  };
}
