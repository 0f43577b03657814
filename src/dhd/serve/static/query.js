// The search view's top: the query's fields, how it was read, and the filters.

import { completion, focusField } from "./complete.js";
import { $, counted, fill, h, icon, iconButton, spanText, toast } from "./dom.js";
import { forgetResults } from "./results.js";
import { get, messageOf, request } from "./server.js";
import { address, go, hasQuestion, model, param, params, SEARCH, server, words } from "./state.js";
import { thumbnail } from "./thumbnail.js";

const KEPT = ["where", "length", "model", "speed", "without", "picture", "not-picture"];
/** @type {Kind[]} */
const KINDS = ["condition", "object"];

const condition = completion("Condition", () => words.condition);
const object = completion("Object", () => words.object);
const inputs = {
  text: $("#text", HTMLInputElement),
  condition: condition.input,
  object: object.input,
};
const modes = [...$("#modes").querySelectorAll("button")];
let isTyped = false;
/** @type {string | null} */
let shownQuestion = null;

fill($("#pair"), condition.element, object.element);
$("#query").oninput = () => {
  isTyped = true;
};
$("#query").onsubmit = (event) => {
  event.preventDefault();
  const goesOn = document.activeElement === inputs.condition;
  forgetResults();
  go(address(KEPT, typedWords()));
  if (goesOn) focusField(inputs.object);
  else $("#hits").focus({ preventScroll: true });
};
for (const button of modes) {
  button.onclick = () => {
    setMode(button.dataset.mode === "pair");
    focusQuery();
  };
}

/** @returns {Changes} */
function typedWords() {
  const names = inputs.text.hidden ? KINDS : /** @type {const} */ (["text"]);
  return Object.fromEntries(names.map((name) => [name, inputs[name].value.trim()]));
}

/** @param {boolean} isPair */
function setMode(isPair) {
  [inputs.text.hidden, $("#pair").hidden] = [isPair, !isPair];
  for (const button of modes) button.ariaPressed = `${(button.dataset.mode === "pair") === isPair}`;
}

export const focusQuery = () => focusField(inputs.text.hidden ? inputs.condition : inputs.text);

/** The fields are rewritten only when the address asks something else. */
export function showQuery() {
  showAbilities();
  showFilters();
  const question = `${params([...Object.keys(inputs), "like-row"])}`;
  if (shownQuestion === question) return;
  [shownQuestion, isTyped] = [question, false];
  for (const [name, input] of Object.entries(inputs)) input.value = param(name);
  if (param("text") || param("condition") || param("object")) setMode(!param("text"));
  else setMode(Boolean(inputs.text.hidden && model().head));
}

export function showAbilities() {
  const isRun = Boolean(model().head);
  const takesText = isRun || server.aligned;
  $("#modes").hidden = !isRun && !inputs.text.hidden;
  inputs.text.disabled = $("#go", HTMLButtonElement).disabled = !takesText;
  if (!takesText)
    inputs.text.placeholder = "Words need a trained run. Search by example, or label and train.";
  else if (words.examples.length)
    inputs.text.placeholder = `Describe an action, such as “${words.examples[0]}”`;
  else inputs.text.placeholder = "Describe what you are looking for";
}

/** @param {Changes} changes @param {string} text */
const link = (changes, text) => h("a", { href: address(KEPT, changes) }, text);

/** @param {Found} found */
export function reading({ reading, example, total }) {
  if (total != null && !hasQuestion()) {
    return [
      h("strong", counted(total, server.timeline ? "video" : "clip")),
      words.examples.length > 0 && h("span.quiet", "Try"),
      words.examples.map((text) => Object.assign(link({ text }, text), { className: "chip" })),
    ];
  }
  if (example) {
    return [
      h("span.quiet", "More like"),
      h("span.example", thumbnail(example)),
      h("strong", example.name),
      h("span.quiet", spanText(example)),
    ];
  }
  if (total != null) return h("span.quiet", `Marked as ${param("marked")}, the latest first`);
  if (!reading?.condition && !reading?.object) {
    return h(
      "span.quiet",
      param("text") ? "Compared with the footage as a whole sentence" : "Like the picture",
    );
  }
  if (reading.is_whole) return h("span.quiet", "The run has learnt this whole sentence");
  const read = KINDS.flatMap((kind) => (reading[kind] ? [{ kind, ...reading[kind] }] : []));
  const pair = Object.fromEntries(read.map(({ kind, word }) => [kind, word]));
  return [
    h("span.quiet", param("text") ? "The run reads" : "Searching for"),
    read.map(({ kind, word, new: isNew }) =>
      h(
        `span.chip${isNew ? ".new" : ""}`,
        h("span.quiet", kind),
        h("strong", word),
        isNew && h("span.tag", "new"),
      ),
    ),
    reading.ignored && h("span.quiet", `ignoring “${reading.ignored}”`),
    read
      .filter((one) => one.new)
      .map(({ kind, word, spelling, nearest }) => {
        /** @param {string} other */
        const instead = (other) => link({ ...pair, [kind]: other }, other);
        return h(
          "p.hint",
          `Training never saw the ${kind} “${word}”. `,
          spelling
            ? ["Did you mean ", instead(spelling), "?"]
            : ["Nearest known: ", nearest.map((other, i) => [i > 0 && ", ", instead(other)]), "."],
        );
      }),
  ];
}

/**
 * Words that are typed and not yet searched for go along.
 * @param {Changes} changes
 */
function narrow(changes) {
  const all = { ...changes, marked: null };
  go(isTyped ? address(KEPT, { ...typedWords(), ...all }) : address([...SEARCH, "speed"], all));
}

/** @param {string} name @param {string} value */
const added = (name, value) => ({ [name]: [...new Set([...params(null).getAll(name), value])] });

/**
 * @param {string} name of the parameter
 * @param {(value: string) => [title: string, shown: Child]} describe
 */
function chips(name, describe) {
  const values = params(null).getAll(name);
  return values.map((value) => {
    const [title, shown] = describe(value);
    const remove = () => narrow({ [name]: values.filter((other) => other !== value) });
    return h(
      "span.chip",
      h("span.quiet", title),
      h("span.words", shown),
      iconButton("close", `Remove “${title}”`, remove),
    );
  });
}

/** @param {string} name */
const picture = (name) =>
  h("img", { alt: "A picture", src: `page/pictures/${encodeURIComponent(name)}` });

/** @param {Iterable<File>} files @param {string} parameter */
export async function addPictures(files, parameter) {
  try {
    const names = await Promise.all(
      [...files].map(async (body) =>
        (await request("page/pictures", { method: "POST", body })).json(),
      ),
    );
    // A cut example stands alone.
    const others =
      parameter === "picture" && param("start") + param("end")
        ? { "like-row": null, start: null, end: null }
        : {};
    forgetResults();
    narrow({ ...others, [parameter]: [...new Set([...params(null).getAll(parameter), ...names])] });
  } catch (error) {
    toast(messageOf(error), { isError: true });
  }
}

function pictureButton() {
  const input = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true });
  input.onchange = () => addPictures(input.files ?? [], "picture");
  const title = "Search by a picture. You can also drop or paste one.";
  return [h("button", { title, onclick: () => input.click() }, icon("picture"), "Picture"), input];
}

function withoutButton() {
  const input = h("input", {
    "aria-label": "What the hits should not show",
    placeholder: "Not this",
    required: true,
    maxLength: 500,
  });
  const form = h(
    "form.filter",
    input,
    h("button", "Apply"),
    iconButton("close", "Cancel", showFilters),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    narrow(added("without", input.value.trim()));
  };
  const onclick = () => {
    button.replaceWith(form);
    input.focus();
  };
  const button = h(
    "button",
    { title: "Say what the hits should not show", onclick },
    icon("minus"),
    "Not this",
  );
  return button;
}

function showFilters() {
  const add = h(
    "button",
    { onclick: () => add.replaceWith(filterForm()) },
    icon("filter"),
    "Filter",
  );
  const length = h("input.short", {
    type: "number",
    min: "0.1",
    max: "3600",
    step: "any",
    placeholder: "auto",
    value: param("length"),
  });
  length.onchange = () => narrow({ length: length.value });
  fill(
    $("#filters"),
    chips("picture", (name) => ["like", picture(name)]),
    chips("not-picture", (name) => ["not like", picture(name)]),
    chips("without", (text) => ["not", text]),
    chips("where", (term) => {
      const [name, value = ""] = term.split(/=?((?<==).*|[<>].*)/s);
      return [name, value];
    }),
    server.timeline && hasQuestion() && h("label.quiet", "Moments of about ", length, " s"),
    server.takes_pictures && pictureButton(),
    hasQuestion() && server.aligned && withoutButton(),
    add,
  );
}

function filterForm() {
  let known = { values: [], unlisted: 0 };
  const { element, input } = completion(
    "Value",
    () => known.values,
    () => known.unlisted,
  );
  const column = h(
    "select",
    { "aria-label": "Column" },
    words.columns.map((name) => h("option", { value: name }, name)),
  );
  const offer = async () => {
    const name = column.value;
    input.focus();
    const found = await get("page/values", new URLSearchParams({ column: name })).catch(() => null);
    if (name !== column.value) return;
    known = found ?? { values: [], unlisted: 0 };
    if (document.activeElement === input && !input.value) input.click();
  };
  input.placeholder = "Value, >=3 or 1..5";
  column.onchange = offer;
  queueMicrotask(offer);
  const form = h(
    "form.filter",
    column,
    element,
    h("button", "Apply"),
    iconButton("close", "Cancel", showFilters),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!input.value.trim()) return input.focus();
    narrow(added("where", `${column.value}=${input.value.trim()}`));
  };
  form.onkeydown = ({ key }) => {
    if (key === "Escape") showFilters();
  };
  return form;
}
