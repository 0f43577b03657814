// The labels view: what the file holds, what it has lost, and training on it.

import { $, counted, fill, h, icon, notice, pairText, spanText } from "./dom.js";
import { labelLine, removeButton } from "./labels.js";
import { download } from "./marks.js";
import { dismiss, ifCurrent, remove, restore, Target } from "./saves.js";
import { get, messageOf } from "./server.js";
import { address, LIST, note, numberParam, restoreScroll, server } from "./state.js";
import { thumbnail } from "./thumbnail.js";
import * as training from "./training.js";

const LISTED = 50;
const lists = h("div");
const marksButton = h(
  "button",
  { hidden: true, onclick: () => download("page/marks/file", `${server.name}-marks.csv`) },
  icon("download"),
  "Download the marks",
);
let loading = new AbortController();
let drawn = "";

export function show() {
  document.title = "Labels · dhd";
  fill(
    $("#labels"),
    h(
      ".spread",
      h("h1", "Labels"),
      h(
        ".buttons",
        h(
          "button",
          { onclick: () => download("page/labels/file", fileName()) },
          icon("download"),
          "Download the labels",
        ),
        marksButton,
      ),
    ),
    h(
      "p.quiet",
      "Each is saved at once to ",
      h("code", server.labels.file),
      ", which you can also edit in a spreadsheet.",
    ),
    training.element,
    lists,
  );
  drawn = "";
  return refreshLabels();
}

export const hide = () => loading.abort();
export const action = () => undefined;

const fileName = () => server.labels.file.replace(/.*[\\/]/, "");
const listed = () => Math.ceil(numberParam("listed") || LISTED);

export async function refreshLabels() {
  loading.abort();
  loading = new AbortController();
  const { signal } = loading;
  try {
    /** @type {Listing | null} */
    const listing = await ifCurrent(get("page/labels", `top=${listed()}`, signal));
    if (!listing) return;
    if (drawn !== JSON.stringify(listing)) draw(listing);
    drawn = JSON.stringify(listing);
    restoreScroll();
    await training.show(listing, signal);
  } catch (error) {
    drawn = "";
    if (!signal.aborted) fill(lists, notice("The labels cannot be read", messageOf(error)));
  }
}

/** @param {Listing} listing */
function draw({ own, typed, faulty, lost, marks }) {
  marksButton.hidden = !marks;
  const { ids } = lost;
  fill(
    lists,
    group(
      "lost",
      lost,
      `${counted(lost.total, "change")} made here that the file has lost`,
      lostRow,
      h("p.quiet", "A spreadsheet that saves an older copy does that, and so does deleting a row."),
      h(
        ".buttons",
        h("button.primary.once", { onclick: () => restore(ids) }, "Restore all"),
        h("button.once", { onclick: () => dismiss(ids) }, "Keep the file as it is"),
      ),
    ),
    group("faulty", faulty, `${counted(faulty.total, "row")} that training cannot use`, savedRow),
    group("own", own, `${counted(own.total, "label")} made here`, savedRow),
    group("typed", typed, `${counted(typed.total, "label")} typed into the file`, savedRow),
    !own.total &&
      !typed.total &&
      notice(
        "No labels yet",
        "Accept or correct a hit, or open a video and mark a span.",
        h("a", { href: address(LIST) }, "Go to the footage"),
      ),
  );
}

/**
 * @param {string} name
 * @param {LabelGroup} group
 * @param {string} title
 * @param {(label: Label) => Child} row
 * @param {Child[]} more
 */
function group(name, { total, labels }, title, row, ...more) {
  const showMore = () => {
    note({ listed: 4 * listed() });
    refreshLabels();
  };
  return (
    total > 0 &&
    h(
      `section.group.${name}`,
      h("h2", title),
      more,
      h("ul.saved", labels.map(row)),
      total > labels.length && h("button", { onclick: showMore }, "Show more"),
    )
  );
}

/** @param {Label} label @param {string | null | undefined} remark @param {Child[]} buttons */
function row(label, remark, ...buttons) {
  return h(
    "li",
    thumbnail(label),
    h(
      ".about",
      h(".line", label.version ? labelLine(label) : h("span.quiet", "No label")),
      h(".file", { title: label.path }, `${label.name} ${spanText(label)}`),
      remark && h(".fault", remark),
    ),
    h("time.quiet", label.labelled_at),
    buttons,
  );
}

/** @param {Label} label */
function savedRow(label) {
  const target = new Target({ ...label, row: label.row ?? -1 }, label);
  return row(
    label,
    label.fault,
    removeButton(() => remove([target])),
  );
}

/** @param {Label} label */
function lostRow(label) {
  return row(
    label,
    label.now && `The file has “${pairText(label.now)}”.`,
    h("button.once", { onclick: () => restore([label.id]) }, "Restore"),
  );
}
