// A text field that offers known words, and takes any.

import { fill, h } from "./dom.js";

const MOST_LISTED = 200;
let fields = 0;

/**
 * `words()` gives the choices, and `unlisted()` how many more there are. Without `unlisted`, a word
 * that is not among them is called new.
 * @param {string} label @param {() => string[]} words @param {() => number} [unlisted]
 */
export function completion(label, words, unlisted) {
  const list = h("ul.choices", {
    role: "listbox",
    id: `choices-${++fields}`,
    hidden: true,
    tabIndex: -1,
  });
  const input = h("input", {
    role: "combobox",
    placeholder: label,
    maxLength: 500,
    autocomplete: "off",
    spellcheck: false,
    autocapitalize: "none",
    "aria-label": label,
    "aria-controls": list.id,
    "aria-expanded": false,
  });
  /** @type {string[]} */
  let choices = [];
  let remark = "";
  let active = -1;

  /** @param {boolean} isOpen */
  function draw(isOpen) {
    const options = choices.map((word, i) =>
      h(
        "li",
        {
          role: "option",
          id: `${list.id}-${i}`,
          "aria-selected": i === active,
          onclick: () => choose(word),
        },
        word,
      ),
    );
    fill(list, options, remark && h("li.quiet", { role: "presentation" }, remark));
    list.hidden = !isOpen || !list.children.length;
    input.ariaExpanded = `${!list.hidden}`;
    input.setAttribute("aria-activedescendant", options[active]?.id ?? "");
    if (isOpen) options[active]?.scrollIntoView({ block: "nearest" });
  }

  function offer(typed = input.value.trim().toLowerCase()) {
    const all = words();
    /** @param {string} word */
    const place = (word) => word.toLowerCase().indexOf(typed);
    const matches = [
      ...all.filter((word) => place(word) === 0),
      ...all.filter((word) => place(word) > 0),
    ];
    [choices, active] = [matches.slice(0, MOST_LISTED), -1];
    const more = matches.length - choices.length + (unlisted?.() ?? 0);
    const isNew =
      !unlisted && all.length > 0 && !all.includes(typed) && (typed.length > 2 || !choices.length);
    remark = more
      ? `${more.toLocaleString("en")} more: type one`
      : isNew
        ? `“${typed}” is a new word`
        : "";
    draw(true);
  }

  /** @param {string} word */
  function choose(word) {
    input.value = word;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    draw(false);
  }

  list.onmousedown = (event) => event.preventDefault(); // the field keeps the focus
  input.oninput = () => offer();
  input.onclick = () => offer("");
  input.onblur = () => draw(false);
  input.onkeydown = (event) => {
    const { key } = event;
    if (event.isComposing) return;
    if (key === "ArrowDown" || key === "ArrowUp") {
      event.preventDefault();
      if (list.hidden) offer("");
      const next = key === "ArrowDown" ? active + 1 : Math.max(active, 0) - 1 + choices.length;
      active = choices.length ? next % choices.length : -1;
      draw(true);
    } else if (!list.hidden && key === "Escape") {
      event.stopPropagation();
      draw(false);
    } else if (!list.hidden && active >= 0 && (key === "Enter" || key === "Tab")) {
      choose(choices[active]);
      if (key === "Tab") return;
      // Taking a word submits nothing: whatever is typed next must still go to a field.
      event.preventDefault();
      const inputs = [...(input.form?.querySelectorAll("input") ?? [])];
      focusField(inputs[inputs.indexOf(input) + 1]);
    } else if (key === "Enter") {
      draw(false);
    }
  };
  return { element: h(".complete", input, list), input };
}

/** @param {HTMLInputElement | undefined} input */
export function focusField(input) {
  input?.focus();
  input?.select();
}
