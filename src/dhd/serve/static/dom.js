// Building elements. Strings only ever become text nodes, so nothing from a file is markup.

/**
 * @template {Element} [E=HTMLElement]
 * @param {string} selector @param {new () => E} [kind] @returns {E}
 */
export function $(selector, kind) {
  const element = document.querySelector(selector);
  if (!(element instanceof (kind ?? HTMLElement))) throw new Error(`The page has no ${selector}.`);
  return /** @type {E} */ (element);
}

/**
 * h("a.big", {href, onclick}, "text", child). Children that are null or false are left out.
 * @template {string} Name
 * @param {Name} name @param {Properties<Tagged<Name>> | Child} [first] @param {Child[]} children
 * @returns {Tagged<Name>}
 */
export function h(name, first, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const hasProperties = first?.constructor === Object;
  for (const [key, value] of Object.entries(hasProperties ? first : {})) {
    if (key === "style") Object.assign(element.style, value);
    else if (key.includes("-")) element.setAttribute(key, value);
    else Reflect.set(element, key, value);
  }
  fill(element, !hasProperties && /** @type {Child} */ (first), children);
  return /** @type {Tagged<Name>} */ (element);
}

/** @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap(nodes));
  return element;
}

/** @param {Child} child @returns {(Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return child instanceof Node ? [child] : child || child === 0 ? [`${child}`] : [];
}

/** @param {string} tag @param {Record<string, Value>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, `${value}`);
  return fill(element, children);
}

export const isTyping = () =>
  Boolean(document.activeElement?.matches("input:not([type=checkbox]), select"));

const ICONS = {
  play: "M8 5.5v13l10.5-6.5z",
  pause: "M8.5 5.5v13M15.5 5.5v13",
  check: "M5 12.5l4.5 4.5L19 7.5",
  edit: "M4.5 19.5l1-4.5L16 4.5 19.5 8 9 18.5zM13.5 7l3.5 3.5",
  similar: "M4.5 9.5c5-6 10 5 15-1M4.5 15.5c5-6 10 5 15-1",
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  left: "M14.5 5.5L8 12l6.5 6.5",
  right: "M9.5 5.5L16 12l-6.5 6.5",
  replay: "M5 5v5h5M5.5 10a7 7 0 1 1 .3 5",
  filter: "M4 7h16M7 12h10M10 17h4",
  plus: "M12 6v12M6 12h12",
  minus: "M6 12h12",
  sound: "M4 10v4h3l5 4V6l-5 4zM15.5 9a4 4 0 010 6M18 6.5a7.5 7.5 0 010 11",
  silent: "M4 10v4h3l5 4V6l-5 4zM16 9.5l5 5M21 9.5l-5 5",
  rightHit:
    "M7.5 11l3.5-7c1.7 0 2.5 1.2 2.2 2.8L12.6 10H18a1.5 1.5 0 011.5 1.8l-1.2 6.5A2 2 0 0116.3 20H7.5zM7.5 11H4v9h3.5",
  wrongHit:
    "M7.5 13l3.5 7c1.7 0 2.5-1.2 2.2-2.8L12.6 14H18a1.5 1.5 0 001.5-1.8l-1.2-6.5A2 2 0 0016.3 4H7.5zM7.5 13H4V4h3.5",
  picture: "M4 5h16v14H4zM4 16l5-5 4 4 2.5-2.5L20 17",
  download: "M12 4v11M7.5 11l4.5 4.5L16.5 11M5 19.5h14",
  missing: "M4 6h16v12H4zM3 3l18 18",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const attributes = { class: `icon ${name}`, viewBox: "0 0 24 24", "aria-hidden": true };
  return svg("svg", attributes, svg("path", { d: ICONS[name] }));
}

/**
 * @param {keyof typeof ICONS} name
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {string} [key]
 */
export function iconButton(name, label, onclick, key) {
  const title = key ? `${label} (${key})` : label;
  return h("button.plain", { type: "button", title, "aria-label": label, onclick }, icon(name));
}

/** @param {string} title @param {Child[]} text */
export function notice(title, ...text) {
  return h(
    ".notice",
    h("h2", title),
    text.map((part) => h("p", part)),
  );
}

/** @param {string} text @param {Child[]} more */
export function placeholder(text, title = "", ...more) {
  return h(".placeholder", { title }, icon("missing"), h("span", text), more);
}

let toastTimer = 0;

/** @param {string} text @param {{isError?: boolean, action?: Child}} options */
export function toast(text, { isError = false, action } = {}) {
  const box = fill($("#toast"), h("span", text), action);
  box.className = isError ? "shown error" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.classList.remove("shown"), isError ? 12000 : 4500);
}

/** @param {number} seconds */
export function clock(seconds, decimals = 1) {
  const rounded = Number(seconds.toFixed(decimals));
  const minutes = Math.floor(rounded / 60);
  const rest = (rounded % 60).toFixed(decimals).padStart(decimals ? 3 + decimals : 2, "0");
  const lead =
    minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${`${minutes % 60}`.padStart(2, "0")}`;
  return `${lead}:${rest}`;
}

/** @param {Span} span */
export function spanText({ start, end }) {
  if (start == null && end == null) return "";
  return `${clock(start ?? 0)}–${end == null ? "end" : clock(end)}`;
}

/** @param {Pair} pair */
export const pairText = ({ condition, object }) => `${condition} ${object}`.trim();

/** @param {number} score */
export const scoreText = (score) => score.toPrecision(3).replace(/^-/, "−");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
