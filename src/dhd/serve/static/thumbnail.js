// Pictures of clips, loaded as they come into view.

import { fill, h, placeholder, spanText } from "./dom.js";
import { messageOf, request } from "./server.js";
import { params, videoAddress } from "./state.js";

// A browser opens six connections to a server, and thumbnails must leave some for searches.
const PICTURES_AT_ONCE = 3;

/** @type {Element[]} */
const waiting = [];
let loading = 0;

const nearView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearView.unobserve(target);
      waiting.push(target);
    }
    loadPictures();
  },
  { rootMargin: "400px" },
);

// The first picture sets the shape of all, since one collection's footage mostly has one. It is
// kept, or the grid would shift under a restored scroll position.
const { style } = document.documentElement;
style.setProperty("--aspect", sessionStorage.getItem("aspect"));

/** @param {HTMLImageElement} image */
function fitGrid(image) {
  if (style.getPropertyValue("--aspect")) return;
  const aspect = `${Math.max(1, Math.min(image.naturalWidth / image.naturalHeight, 16 / 9))}`;
  style.setProperty("--aspect", aspect);
  sessionStorage.setItem("aspect", aspect);
}

async function loadPictures() {
  while (loading < PICTURES_AT_ONCE && waiting.length) {
    const box = waiting.shift();
    if (!box?.isConnected) continue;
    loading++;
    loadPicture(box).finally(() => {
      loading--;
      loadPictures();
    });
  }
}

/** @param {Element} box */
async function loadPicture(box) {
  const image = h("img", { alt: "", src: box.getAttribute("data-picture") ?? "" });
  const isRead = await image.decode().then(
    () => true,
    () => false,
  );
  box.prepend(
    isRead
      ? image
      : placeholder("Cannot be read", await request(image.src).then(() => "", messageOf)),
  );
  box.classList.remove("pulse");
  if (isRead) fitGrid(image);
}

/** @param {Span & {row: number | null, key: string}} place */
export function pictureAddress({ row, key, start, end }) {
  return `media/${row}/picture?${params([], { key, start, end })}`;
}

/** @param {Label | Media} place @param {Changes} changes to the address that it opens */
export function thumbnail(place, changes = {}) {
  const box = h("a.thumbnail", { "aria-label": `Open ${place.name} ${spanText(place)}` });
  if (place.row == null) return fill(box, placeholder("Not in the cache", place.path));
  box.href = videoAddress(place, changes);
  if ("kind" in place && place.kind === "missing")
    return fill(box, placeholder("Media not found", place.path));
  box.dataset.picture = pictureAddress(place);
  box.classList.add("pulse");
  nearView.observe(box);
  return box;
}
