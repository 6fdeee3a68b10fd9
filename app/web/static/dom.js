// Shared helpers: creating elements, calling the API, and displaying its errors.

const UNAUTHORIZED_STATUS = 401;

/** Create a `tag` element. String `children` become text, never markup; falsy ones are omitted. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** A failed request, with its HTTP `status` and the `fieldErrors` of its problem details. */
export class ApiError extends Error {
  constructor(message, status = 0, fieldErrors = []) {
    super(message);
    this.status = status;
    this.fieldErrors = fieldErrors;
  }
}

/** Display `error` in `alertElement`, with a link to sign in if that would settle it. */
export function showError(alertElement, error) {
  if (error.status === UNAUTHORIZED_STATUS) {
    const query = new URLSearchParams({ then: location.pathname + location.search });
    const link = createElement("a", { href: `/sign-in?${query}` }, "Sign in");
    alertElement.replaceChildren("You are signed out. ", link, " and try again.");
  } else {
    alertElement.textContent = error.message;
  }
  alertElement.hidden = false;
  alertElement.scrollIntoView({ block: "nearest" });
}

/** Send `body`, a file or JSON text, and return the response. Throw `ApiError` on failure. */
export async function sendRequest(method, path, body, headers = {}) {
  if (typeof body === "string") headers = { "Content-Type": "application/json", ...headers };
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new ApiError("The service is unreachable. Is it still running?");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const detail = problem?.detail ?? `The service responded with status ${response.status}.`;
  throw new ApiError(detail, response.status, problem?.errors);
}

/** As `sendRequest`, but `body` may be an object too, and the response is parsed as JSON. */
export async function callApi(method, path, body, headers) {
  const isEncoded = typeof body !== "object" || body instanceof Blob;
  const response = await sendRequest(method, path, isEncoded ? body : JSON.stringify(body), headers);
  return response.json().catch(() => null);
}

/** Open `url`. The promise stays pending unless Back returns to this page, so a button stays busy. */
export function navigateTo(url) {
  location.assign(url);
  return new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
}

/** Run `action` unless `button` is busy with an earlier one. Display any error in `alertElement`. */
export async function runButtonAction(button, alertElement, action) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = "true"; // `disabled` would drop the keyboard focus
  alertElement.hidden = true;
  try {
    await action();
  } catch (error) {
    showError(alertElement, error);
  } finally {
    button.ariaDisabled = "false";
  }
}
