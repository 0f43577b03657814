// Pictures that are dropped or pasted on the page become examples.

import { $ } from "./dom.js";
import { addPictures } from "./query.js";
import { hasQuestion, server } from "./state.js";

const zones = $("#drop");

/** @param {DragEvent} event */
const hasFiles = ({ dataTransfer }) => Boolean(server && dataTransfer?.types.includes("Files"));

// Otherwise one of the page's own thumbnails could be dropped on it.
document.addEventListener("dragstart", (event) => {
  if (event.target instanceof HTMLImageElement) event.preventDefault();
});
document.addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  [zones.hidden, $("#drop-unlike").hidden] = [false, !hasQuestion()];
  for (const zone of zones.children) zone.classList.toggle("aimed", zone === event.target);
});
zones.ondragleave = ({ relatedTarget }) => {
  zones.hidden = !zones.contains(/** @type {Node | null} */ (relatedTarget));
};
document.addEventListener("drop", (event) => {
  zones.hidden = true;
  if (!hasFiles(event)) return;
  event.preventDefault();
  addPictures(
    event.dataTransfer?.files ?? [],
    event.target === $("#drop-unlike") ? "not-picture" : "picture",
  );
});
document.addEventListener("paste", ({ clipboardData }) => {
  // A spreadsheet's copied cells come with a picture of them.
  const isPicture = clipboardData?.files.length && !clipboardData.types.includes("text/plain");
  if (isPicture && !$("#search").hidden) addPictures(clipboardData.files, "picture");
});
