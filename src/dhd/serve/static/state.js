// The one owner of the page's state. What is on show is in the address, and only this module reads
// or writes that. The poll renews what is known of the server, and never changes the address.

import { get, messageOf } from "./server.js";

const POLL_MILLISECONDS = 2000;
const BUSY_POLL_MILLISECONDS = 500;
const WRITE_MILLISECONDS = 350; // Safari allows 100 writes to the history in 30 s

export const QUESTION = ["text", "condition", "object", "like-row", "start", "end", "picture"];
export const SCORING = [...QUESTION, "without", "not-picture", "length", "model"];
export const SEARCH = [...SCORING, "where", "marked"];
/** What leads back to the same hits, from any view. */
export const LIST = [...SEARCH, "top", "hit", "chosen", "speed"];

/** @type {ServerState} No view is shown before it is known. */
export let server;
/** @type {Words} Those of the model. */
export let words;
/** @type {Record<Kind, string[]>} Those of the labels file. */
export let labelledWords = { condition: [], object: [] };
/** Why the last poll failed, if it did. */
export let trouble = "";

/** @typedef {"address" | "server" | "labels" | "saved" | "marked"} EventName */
const events = new EventTarget();

/** @param {EventName} name @param {(steps: Step[]) => unknown} listener */
export function on(name, listener) {
  events.addEventListener(name, (event) => listener(/** @type {CustomEvent} */ (event).detail));
}

/** @param {EventName} name @param {Step[]} detail */
export const emit = (name, detail = []) => events.dispatchEvent(new CustomEvent(name, { detail }));

// The address

let current = new URLSearchParams(location.search);
/** @type {number | undefined} It is kept in the history's entry, since pixels suit no link. */
let scroll = history.state?.scroll;
let isScrollRestored = false;
let writing = 0;

/** @param {string} name */
export const param = (name) => current.get(name) ?? "";

/** @param {string} name */
export const numberParam = (name) => (/^\d+\.?\d*$/.test(param(name)) ? Number(param(name)) : null);

export const hasQuestion = () => QUESTION.some((name) => current.has(name));
export const model = () =>
  server.models.find(({ id }) => id === param("model")) ?? server.models[0];

/**
 * The address's parameters, or those that are named, with `changes`. A null removes one.
 * @param {string[] | null} names @param {Changes} changes
 */
export function params(names, changes = {}) {
  const result = new URLSearchParams(
    [...current].filter(([name]) => names?.includes(name) ?? true),
  );
  for (const [name, value] of Object.entries(changes)) {
    result.delete(name);
    for (const one of [value].flat()) if (one != null && one !== "") result.append(name, `${one}`);
  }
  return result;
}

/** @param {string[] | null} names @param {Changes} changes */
export const address = (names, changes = {}) => `./?${params(names, changes)}`.replace(/\?$/, "");

/** @param {Span & {row: number | null}} place @param {Changes} changes */
export function videoAddress({ row, start, end }, changes = {}) {
  return address(LIST, { hit: null, row, from: start, to: end, ...changes });
}

/** @param {Place} place */
export function likeAddress({ row, start, end }) {
  const cut = server.timeline ? { start, end } : {};
  return address(["where", "model", "speed"], { "like-row": row, ...cut });
}

/**
 * Show another view.
 * @param {string} url
 */
export function go(url, { replace = false } = {}) {
  write();
  const isHere = new URL(url, location.href).href === location.href;
  history[replace || isHere ? "replaceState" : "pushState"](null, "", url);
  arrive();
}

/**
 * Record what the user has changed within a view, for Back and reload.
 * @param {Changes} changes
 */
export function note(changes) {
  noteSoon(changes);
  write();
}

/**
 * For what changes many times a second.
 * @param {Changes} changes
 */
export function noteSoon(changes) {
  current = params(null, changes);
  writing ||= setTimeout(write, WRITE_MILLISECONDS);
}

/** A view calls it once it has its full height. Returns whether it had been scrolled before. */
export function restoreScroll() {
  if (isScrollRestored) return true;
  isScrollRestored = true;
  scrollTo(0, scroll ?? 0);
  return scroll !== undefined;
}

function write() {
  if (writing) history.replaceState({ scroll }, "", address(null));
  clearTimeout(writing);
  writing = 0;
}

function arrive() {
  clearTimeout(writing);
  [current, scroll] = [new URLSearchParams(location.search), history.state?.scroll];
  [writing, isScrollRestored] = [0, false];
  if (!server) return;
  forgetMissingModel();
  emit("address");
  if (wordsSource !== source()) poll();
}

function forgetMissingModel() {
  if (param("model") && param("model") !== model().id) note({ model: null });
}

// The server

let wordsSource = "";
let polling = Promise.resolve();

/**
 * It changes when a search may give other hits.
 * @param {ServerState} state
 */
export function source({ models, version } = server) {
  return `${version} ${(models.find(({ id }) => id === param("model")) ?? models[0]).run}`;
}

/** One at a time, so that an old reply never follows a newer one. */
export function poll() {
  polling = polling.then(async () => {
    const before = server;
    try {
      await renew(await get("page/state"));
      trouble = "";
    } catch (error) {
      trouble = messageOf(error);
    }
    emit("server");
    if (!before && server) emit("address");
    else if (before?.labels.version !== server?.labels.version) emit("labels");
  });
  return polling;
}

/** @param {ServerState} state */
async function renew(state) {
  const wanted = source(state);
  if (wanted !== wordsSource) {
    const { id } = state.models.find(({ id }) => id === param("model")) ?? state.models[0];
    [words, wordsSource] = [await get("page/words", `model=${id}`), wanted];
  }
  if (state.labels.version !== server?.labels.version && !state.labels.problem) {
    labelledWords = await get("page/labels/words");
  }
  server = state;
  forgetMissingModel();
}

export async function start() {
  history.scrollRestoration = "manual";
  addEventListener("popstate", arrive);
  addEventListener("beforeunload", write);
  addEventListener("scroll", () => {
    if (!isScrollRestored) return;
    scroll = scrollY;
    noteSoon({});
  });
  document.addEventListener("visibilitychange", () => document.hidden || poll());
  for (;;) {
    if (!document.hidden || !server) await poll();
    const pause = server?.job?.state === "running" ? BUSY_POLL_MILLISECONDS : POLL_MILLISECONDS;
    await new Promise((done) => setTimeout(done, pause));
  }
}
