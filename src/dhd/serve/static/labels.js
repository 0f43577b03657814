// The line that shows a label, and the buttons and the form that change one.

import { completion, focusField } from "./complete.js";
import { h, icon, iconButton, pairText, spanText } from "./dom.js";
import { isSamePair, isSameSpan } from "./spans.js";
import { labelledWords, words } from "./state.js";

const DOUBLE_CLICK_MILLISECONDS = 500;
const DOUBLE_CLICK_PIXELS = 6;

/** @type {MouseEvent | null} */
let lastChange = null;

// A change moves other buttons under the pointer, and a double click's second half would press one.
document.addEventListener(
  "click",
  (event) => {
    const isSecond =
      lastChange &&
      event.detail &&
      event.timeStamp - lastChange.timeStamp < DOUBLE_CLICK_MILLISECONDS &&
      Math.hypot(event.x - lastChange.x, event.y - lastChange.y) < DOUBLE_CLICK_PIXELS;
    if (isSecond) {
      event.stopPropagation();
      event.preventDefault();
    } else if (event.target instanceof Element && event.target.closest(".once")) {
      lastChange = event;
    }
  },
  { capture: true },
);

/**
 * It shows what it would save, unless that is the label beside it.
 * @param {Label | null | undefined} label
 * @param {Pair | null} suggestion
 * @param {() => unknown} onclick
 */
export function acceptButton(label, suggestion, onclick) {
  if (!suggestion || (isSamePair(label, suggestion) && label?.labelled_at)) return null;
  const text = pairText(suggestion);
  return h(
    "button.accept.once",
    { title: `Label it “${text}” (A)`, "aria-label": `Accept ${text}`, onclick },
    icon("check"),
    h("span.words", isSamePair(label, suggestion) ? "Accept" : text),
  );
}

/** @param {() => unknown} onclick @param {string} [key] */
export function removeButton(onclick, key) {
  const button = iconButton("close", "Remove the label", onclick, key);
  button.classList.add("once");
  return button;
}

/**
 * It gives the label's times where they are not those of `span`.
 * @param {Label} label @param {Span} span
 */
export function labelLine(label, span = label) {
  const origin = label.labelled_at
    ? `Labelled on ${label.labelled_at}`
    : "Not labelled on this page";
  return h(
    `span.label${label.labelled_at ? ".own" : ""}`,
    { title: `${pairText(label)}\n${origin}` },
    label.labelled_at && icon("check"),
    h("span.words", pairText(label)),
    label.split && h("span.tag", label.split),
    !isSameSpan(label, span) && h("span.quiet.times", ` at ${spanText(label) || "all times"}`),
  );
}

export class LabelForm {
  /** Whether it holds words that are not saved. Nothing but the user replaces those. */
  isTyped = false;
  button = h("button.primary", "Save");
  #inputs;

  /**
   * @param {{onsave: (pair: Pair, submitter: HTMLElement | null) => unknown, oncancel: () =>
   * unknown}} handlers
   * @param {Child} otherButton
   */
  constructor({ onsave, oncancel }, otherButton) {
    /** @param {string} name @param {Kind} kind */
    const field = (name, kind) =>
      completion(name, () => [...new Set([...words[kind], ...labelledWords[kind]])]);
    const fields = [field("Condition", "condition"), field("Object", "object")];
    this.#inputs = fields.map(({ input }) => input);
    this.element = h(
      "form.label-form",
      fields.map(({ element }) => element),
      this.button,
      otherButton,
    );
    this.element.oninput = () => {
      this.isTyped = true;
    };
    this.element.onsubmit = (event) => {
      event.preventDefault();
      const empty = this.#inputs.find((input) => !input.value.trim());
      if (empty) empty.focus();
      else onsave(this.pair, event.submitter);
    };
    this.element.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation();
      this.isTyped = false;
      oncancel();
    };
  }

  get pair() {
    return { condition: this.#inputs[0].value, object: this.#inputs[1].value };
  }

  get isInUse() {
    return this.isTyped || this.element.contains(document.activeElement);
  }

  /** @param {Pair | null | undefined} pair */
  show(pair) {
    [this.#inputs[0].value, this.#inputs[1].value] = [pair?.condition ?? "", pair?.object ?? ""];
  }

  focus() {
    focusField(this.#inputs[0]);
  }
}
