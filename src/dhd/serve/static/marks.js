// The buttons that mark a hit as right or wrong, and the bar that counts marks and downloads hits.

import { counted, fill, h, icon, iconButton, toast } from "./dom.js";
import { isChosen, resultsHere } from "./results.js";
import { messageOf, posting, request } from "./server.js";
import { address, hasQuestion, LIST, param, params, SEARCH, server } from "./state.js";

/** @param {Hit} hit @param {(relevant: boolean | null) => unknown} onmark */
export function markButtons(hit, onmark) {
  return [true, false].map((relevant) => {
    const onclick = () => onmark(hit.relevant === relevant ? null : relevant);
    const button = relevant
      ? iconButton("rightHit", "Right", onclick, "Y")
      : iconButton("wrongHit", "Wrong", onclick, "N");
    button.classList.add(relevant ? "yes" : "no", "once");
    return Object.assign(button, { ariaPressed: `${hit.relevant === relevant}` });
  });
}

/** @param {number} probability */
export const chanceText = (probability) =>
  probability < 0.01 ? "<1%" : `${Math.min(Math.round(100 * probability), 99)}%`;

/** @param {string} url @param {string} name @param {RequestInit} [options] */
export async function download(url, name, options) {
  try {
    const response = await request(url, options);
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    const problem = decodeURIComponent(response.headers.get("Dhd-Problem") ?? "");
    toast(`Downloaded ${name}. ${problem}`, { isError: Boolean(problem) });
  } catch (error) {
    if (!options?.signal?.aborted) toast(`Not downloaded. ${messageOf(error)}`, { isError: true });
  }
}

/** @type {Hit[]} */
let shown = [];
/** @type {AbortController | null} */
let cutting = null;
let offered = "";
const counts = h(".counts", { role: "status" });
const which = h("select", { "aria-label": "Hits to download" });
const clips = h("button", { onclick: downloadClips }, "Clips");
const table = h("button", { onclick: () => downloadHits("table", "csv") }, "Table");

which.onchange = () => which.blur();
export const bar = h(".hits-bar", counts, h(".buttons", icon("download"), which, table, clips));

/** @param {string} form @param {string} suffix @param {AbortSignal} [signal] */
function downloadHits(form, suffix, signal) {
  const listed = (
    which.value === "chosen"
      ? shown.filter(isChosen)
      : shown.filter((hit) => hit.relevant !== false || param("marked"))
  ).map(({ row, key, start, end, score, probability, relevant }) => ({
    row,
    key,
    start,
    end,
    score,
    probability: relevant == null ? probability : Number(relevant),
  }));
  const hits = ["right", "probable"].includes(which.value) ? which.value : listed;
  const words = ["condition", "text", "object"].map(param).join(" ").trim() || server.name;
  const name = `${words.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 60)}-hits.${suffix}`;
  return download(`page/download?${params(SEARCH)}`, name, { ...posting({ hits, form }), signal });
}

async function downloadClips() {
  if (cutting) return cutting.abort();
  cutting = new AbortController();
  fill(clips, "Cutting… Cancel");
  await downloadHits("clips", "zip", cutting.signal);
  cutting = null;
  fill(clips, "Clips");
}

/** @param {Hit[]} hits those that have a card */
export function showBar(hits) {
  shown = hits;
  const { right = 0, wrong = 0, expected } = resultsHere().found ?? {};
  const chosen = hits.filter(isChosen).length;
  const options = Object.entries({
    chosen: chosen > 0 && `${chosen} chosen`,
    right: right > 0 && `${right} marked right`,
    shown: right + wrong > 0 && !param("marked") ? "On show, but not wrong" : "All on show",
    probable: hasQuestion() && "All that are probably right",
  }).filter(([, text]) => text);
  // The user's choice stands until there is something new to choose.
  const [names, picked] = [options.map(([name]) => name).join(), which.value];
  fill(
    which,
    options.map(([value, text]) =>
      h("option", { value, selected: names === offered && value === picked }, text),
    ),
  );
  offered = names;
  bar.hidden = !hits.length && !right && !wrong;
  /** @param {string} name @param {number} count */
  const link = (name, count) =>
    count > 0 &&
    h(
      `a.chip.marked-${name}`,
      {
        href: address([...SEARCH, "speed"], { marked: name }),
        ariaCurrent: param("marked") === name ? "page" : null,
      },
      `${count.toLocaleString("en")} ${name}`,
    );
  fill(
    counts,
    hasQuestion() && [
      param("marked") &&
        h("a.chip", { href: address([...SEARCH, "speed"], { marked: null }) }, "Not marked"),
      link("right", right),
      link("wrong", wrong),
      expected != null && h("span.left", leftText(expected, right + wrong > 0)),
      right + wrong === 0 &&
        h("span.quiet", "Mark hits as right (Y) or wrong (N), and the ranking learns."),
      right > 1 &&
        server.timeline &&
        ["text", "condition", "object"].some(param) &&
        h("a", { href: address(LIST, { page: "labels" }) }, "Train on them"),
    ],
  );
}

/** @param {number} expected @param {boolean} hasMarks */
function leftText(expected, hasMarks) {
  const about = Number(Math.round(expected).toPrecision(2));
  if (!about) return hasMarks ? "Probably none left to find." : "Probably not in the footage.";
  return `About ${counted(about, "right hit")} ${hasMarks ? "left to find" : "to find"}.`;
}
