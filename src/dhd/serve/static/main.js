// Shows the view that the address names, and the header. It hands out clicks on links, and keys.

import { $, counted, fill, h, isTyping, toast } from "./dom.js";
import "./drop.js";
import { focusQuery } from "./query.js";
import * as labels from "./saved.js";
import { keepUndos, settleLostMarks, undo } from "./saves.js";
import * as search from "./search.js";
import { address, go, LIST, model, on, param, server, start, trouble } from "./state.js";
import * as video from "./video.js";

const TYPING_MILLISECONDS = 700;

/** @type {Record<string, View>} */
const views = { search, video, labels };
const keys = $("#keys", HTMLDialogElement);
const models = $("#model", HTMLSelectElement);
/** @type {View | null} */
let view = null;
/** @type {(string | undefined)[] | null} */
let runs = null;
let drawn = "";
let strayKeyAt = -Infinity;

on("address", () => {
  const name = param("page") === "labels" ? "labels" : param("row") ? "video" : "search";
  if (view !== views[name]) view?.hide();
  view = views[name];
  document.querySelector("#waiting")?.remove();
  for (const other of Object.keys(views)) $(`#${other}`).hidden = other !== name;
  $("#to-search").ariaCurrent = name === "labels" ? null : "page";
  $("#to-labels").ariaCurrent = name === "labels" ? "page" : null;
  renewLinks();
  showHeader();
  view.show();
});
on("labels", () => view?.refreshLabels());
on("server", () => {
  showHeader();
  if (!server) return;
  const [{ run, name }] = server.models;
  if (run && runs && !runs.includes(run)) toast(`The new run ${name} is loaded.`);
  runs = server.models.map((one) => one.run);
});

function renewLinks() {
  $("#to-search", HTMLAnchorElement).href = address(LIST);
  for (const link of document.querySelectorAll(".to-labels"))
    link.setAttribute("href", address(LIST, { page: "labels" }));
}

function showHeader() {
  const state = JSON.stringify([{ ...server, job: null }, trouble, param("model")]);
  if (state === drawn) return;
  drawn = state;
  const { count, lost, problem } = server?.labels ?? {};
  const text = trouble || (problem && `Labels can be neither shown nor saved. ${problem}`);
  Object.assign($("#banner"), { hidden: !text, textContent: text });
  $("#lost").hidden = !lost;
  $("#lost-count").textContent = counted(lost ?? 0, "change");
  if (!server) return;
  $("#lost-marks").hidden = !server.lost_marks;
  $("#lost-marks-count").textContent = counted(server.lost_marks, "change");
  /** @param {Model} one */
  const describe = ({ name, head }) => (head ? `${name} (${head})` : "no run");
  const footage = `${counted(server.clips, server.timeline ? "video" : "clip")} in ${server.name}`;
  $("#footage").textContent =
    server.models.length > 1 ? footage : `${footage} · ${describe(model())}`;
  Object.assign($("#label-count"), { hidden: !count, textContent: count });
  fill(
    models,
    server.models.map((one) =>
      h("option", { value: one.id, selected: one === model() }, describe(one)),
    ),
  );
  models.hidden = server.models.length < 2;
}

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const link = target.closest("a");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  renewLinks();
  if (link?.href && link.pathname === location.pathname && isPlain) {
    event.preventDefault();
    go(link.href);
  } else if (event.detail) {
    const button = target.closest("button");
    // With the focus, Space would press it again.
    if (button?.matches(".controls button, .prediction")) button.blur();
  }
});

/** @param {string} key @param {KeyboardEvent} event @returns {Action} */
function actionFor(key, event) {
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey ? undo : undefined;
  const action =
    { u: undo, "?": () => keys.showModal(), "/": startSearch }[key] ?? view?.action(key, event);
  if (!/^\p{L}$/u.test(key)) return action;
  // A letter that means nothing here begins a word that was meant for a field.
  const isStray = !action || event.timeStamp - strayKeyAt < TYPING_MILLISECONDS;
  if (isStray) strayKeyAt = event.timeStamp;
  return isStray ? undefined : action;
}

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const key = event.key?.length === 1 ? event.key.toLowerCase() : event.key;
  if (keys.open || event.altKey || !view) return;
  if (isTyping()) return key === "Escape" && target.blur();
  if (target.matches("a, button, input, summary") && [" ", "Enter"].includes(key)) return;
  const action = actionFor(key, event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("Arrow")) action();
});

function startSearch() {
  if (view !== search) go(address(LIST));
  focusQuery();
}

$("#undo").onclick = undo;
$("#restore-marks").onclick = () => settleLostMarks("restore");
$("#dismiss-marks").onclick = () => settleLostMarks("dismiss");
$("#show-keys").onclick = () => keys.showModal();
keys.onclick = ({ target }) => {
  if (target === keys) keys.close();
};
models.onchange = () => {
  go(
    address(null, { model: models.value === server.models[0].id ? null : models.value, hit: null }),
  );
};
keepUndos();
start();
