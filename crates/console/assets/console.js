// Keeps the page as the server sends it, and posts its forms with the token.

import { morphChildren } from "./morph.js";

const RETRY_MS = 2000;
const TOAST_MS = 5000;
const [page, trouble, toast, theme] = ["page", "trouble", "toast", "theme"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);
let following = new AbortController();
let toastTimer = 0;

/** An answer of the console that says no, as opposed to no answer. */
class Refusal extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options) {
  const reply = await fetch(path, {
    ...options,
    headers: { authorization: `Bearer ${localStorage.getItem("token")}` },
  });
  if (!reply.ok) throw new Refusal((await reply.json()).message);
  return reply;
}

/** @param {unknown} error */
function explain(error) {
  const cause = error instanceof Refusal ? error.message : "the console does not answer";
  return `${cause[0].toUpperCase()}${cause.slice(1)}.`;
}

/** A hidden tab follows nothing, and so keeps no cluster awake. */
async function follow() {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  while (!signal.aborted && !document.hidden) {
    try {
      await showEach(await call(`/live${location.pathname}${location.search}`, { signal }));
    } catch (error) {
      if (!signal.aborted) trouble.textContent = explain(error);
    }
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

/** @param {Response} reply */
async function showEach(reply) {
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader?.read(); part?.value; part = await reader?.read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop() ?? "";
    const latest = lines.pop();
    if (latest) show(JSON.parse(latest));
  }
}

/** @param {{title: string, html: string}} version */
function show({ title, html }) {
  const [template, focused] = [document.createElement("template"), document.activeElement?.id];
  template.innerHTML = html;
  morphChildren(page, template.content);
  if (focused && document.activeElement === document.body) document.getElementById(focused)?.focus();
  document.title = `${title} · Slipway`;
  trouble.textContent = "";
}

/** @param {HTMLFormElement} form */
function fieldsOf(form) {
  const filled = [...new FormData(form)].filter(([, value]) => value);
  return new URLSearchParams(filled.map(([name, value]) => [name, String(value)]));
}

/** @param {HTMLFormElement} form */
async function post(form) {
  try {
    const outcome = await (await call(form.action, { method: "POST", body: fieldsOf(form) })).json();
    form.closest("dialog")?.close();
    if (outcome.location) location.assign(outcome.location);
    if (outcome.message) say(outcome.message);
    if (outcome.file) save(outcome.file, outcome.content);
  } catch (error) {
    const complaint = form.querySelector(".complaint");
    if (complaint) complaint.textContent = explain(error);
    else say(explain(error));
  }
}

/** @param {string} message */
function say(message) {
  toast.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
}

/**
 * @param {string} name
 * @param {string} content
 */
function save(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** It comes in the fragment, which a browser sends to no server. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname + location.search);
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement && event.target.method === "post") post(event.target);
});

document.addEventListener("input", ({ target }) => {
  const search = target instanceof Element && target.closest("[role=search]");
  if (!(search instanceof HTMLFormElement)) return;
  history.replaceState(null, "", `?${fieldsOf(search)}`);
  follow();
});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if ("closes" in target.dataset) target.closest("dialog")?.close();
  const dialog = document.getElementById(target.dataset.opens ?? "");
  if (dialog instanceof HTMLDialogElement) dialog.showModal();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});

theme.addEventListener("click", () => {
  const isDark =
    (localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", document.documentElement.dataset.theme);
});

document.addEventListener("visibilitychange", follow);
addEventListener("hashchange", takeToken);

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
const section = location.pathname.startsWith("/clusters/") ? "/" : location.pathname;
document.querySelector(`header a[href="${section}"]`)?.setAttribute("aria-current", "page");
takeToken();
follow();
