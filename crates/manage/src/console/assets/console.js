// What pages gain from a script: the theme, typed confirmations, the tail and a shortcut.
"use strict";

const THEME_KEY = "millrace-theme";
const MAX_TAILED_ROWS = 500;
/** Between two steps of a tail, so that a busy topic does not keep the page and the node busy. */
const TAIL_PAUSE_MS = 250;

/** @param {string | null} theme */
function showTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  showTheme(theme);
  localStorage.setItem(THEME_KEY, theme);
}

/**
 * Keeps a form's button off until its confirmation is typed. The server checks it too.
 * @param {HTMLInputElement} input
 */
function awaitConfirmation(input) {
  const button = input.form?.querySelector("button");
  const check = () => button?.toggleAttribute("disabled", input.value.trim() !== input.dataset.mustEqual);
  input.addEventListener("input", check);
  check();
}

/**
 * Each step is a page of messages. Its rows join this page's, and its button has the next step's address.
 * @param {HTMLButtonElement} button
 * @param {Element} list
 * @param {AbortSignal} signal
 * @returns {Promise<never>}
 */
async function tail(button, list, signal) {
  for (;;) {
    const response = await fetch(button.dataset.tail ?? "", { signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const next = page.querySelector("[data-tail]")?.getAttribute("data-tail");
    if (!next) throw new Error(page.querySelector("[role=alert]")?.textContent ?? "Reload the page.");
    button.dataset.tail = next;
    for (const row of page.querySelectorAll("[data-messages] > details")) {
      if (!document.getElementById(row.id)) list.prepend(row);
    }
    while (list.childElementCount > MAX_TAILED_ROWS) list.lastElementChild?.remove();
    await new Promise((resolve) => setTimeout(resolve, TAIL_PAUSE_MS));
  }
}

/** @param {HTMLButtonElement} button */
function offerTail(button) {
  const list = document.querySelector("[data-messages]");
  const status = document.querySelector("[data-tail-status]");
  if (!list || !status) return;
  let running = new AbortController();
  /** @type {(isOn: boolean, words: string) => void} */
  const show = (isOn, words) => {
    button.ariaPressed = String(isOn);
    status.textContent = words;
  };
  button.addEventListener("click", () => {
    running.abort();
    if (button.ariaPressed === "true") return show(false, "");
    const { signal } = (running = new AbortController());
    show(true, "New messages appear at the top.");
    tail(button, list, signal).catch((/** @type {Error} */ error) => {
      if (!signal.aborted) show(false, `The tail has stopped. ${error.message}`);
    });
  });
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.matches("input, textarea, select");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}

document.documentElement.classList.add("has-script");
document.addEventListener("keydown", focusSearch);
document.addEventListener("DOMContentLoaded", () => {
  document.querySelector("[data-theme-switch]")?.addEventListener("click", switchTheme);
  for (const input of document.querySelectorAll("input")) if (input.dataset.mustEqual) awaitConfirmation(input);
  for (const button of document.querySelectorAll("button")) if (button.dataset.tail) offerTail(button);
});
// Before the first paint, and last, since a browser may forbid storage.
showTheme(localStorage.getItem(THEME_KEY));
