// Changing labels. Each change names the label by its id, and the version that the user saw.

import { $, counted, h, pairText, spanText, toast } from "./dom.js";
import { forgetResults, noteMark } from "./results.js";
import { messageOf, post, Refusal } from "./server.js";
import { isSamePair, isSameSpan } from "./spans.js";
import { emit, poll } from "./state.js";

const MOST_UNDOS = 200;
const CONFLICT = 409;

/** @type {(string | {question: string, mark: Mark})[]} This tab's saves by name, and old marks. */
const undos = JSON.parse(sessionStorage.getItem("saves") ?? "[]");
let queue = Promise.resolve(true);
let unsaved = 0;
let turns = 0;

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

/** A clip or a span that can be labelled, with its label as the user has seen it. */
export class Target {
  /** While it holds, others' changes are not taken in, so that saving over one is a conflict. */
  isBeingEdited = () => false;
  hasConflict = false;

  /** @param {Place} place @param {Label | null | undefined} label */
  constructor(place, label) {
    this.place = place;
    this.label = label ?? null;
  }

  /**
   * Take in what the file says now.
   * @param {Label | null | undefined} label
   */
  learn(label) {
    if (this.isBeingEdited() && !this.hasConflict) return;
    [this.label, this.hasConflict] = [label ?? null, false];
  }

  /**
   * Take in this tab's own changes.
   * @param {Step[]} steps
   */
  follow(steps) {
    for (const { after } of steps) {
      const isHere = after.key === this.place.key && isSameSpan(after, this.place);
      if (this.label ? this.label.id === after.id : isHere)
        this.label = after.version ? after : null;
    }
  }
}

/**
 * A reply about labels, or null if a save or a later request has outdated it.
 * @template T @param {Promise<T>} reply
 */
export async function ifCurrent(reply) {
  const turn = ++turns;
  const value = await reply;
  return turn === turns && !unsaved ? value : null;
}

export const allSaved = () => queue;

/**
 * One at a time, so that each starts from what the one before has left.
 * @param {string} failure @param {() => Promise<unknown>} task
 */
function inTurn(failure, task) {
  unsaved++;
  queue = queue
    .then(task)
    .then(
      () => true,
      (error) => Boolean(toast(`${failure} ${messageOf(error)}`, { isError: true })),
    )
    .finally(() => {
      unsaved--;
      keepUndos();
      if (unsaved) return;
      emit("labels");
      poll();
    });
  return queue;
}

export function keepUndos() {
  undos.splice(0, undos.length - MOST_UNDOS);
  $("#undo", HTMLButtonElement).disabled = !undos.length;
  try {
    sessionStorage.setItem("saves", JSON.stringify(undos));
  } catch {
    sessionStorage.removeItem("saves"); // it is full, and an error here would stop all later saves
  }
}

/** @param {unknown} error */
const isConflict = (error) => error instanceof Refusal && error.status === CONFLICT;

/** @param {Saved} saved @param {string} text */
function announce({ name, steps }, text) {
  emit("saved", steps);
  if (name) undos.push(name);
  toast(text, { action: name && h("button", { onclick: undo }, "Undo") });
}

/** @param {string} path @param {Target[]} targets @param {object} body @returns {Promise<Saved>} */
async function change(path, targets, body) {
  try {
    /** @type {Saved} */
    const saved = await post(path, body);
    for (const [i, { after }] of saved.steps.entries())
      targets[i].label = after.version ? after : null;
    return saved;
  } catch (error) {
    for (const target of targets) target.hasConflict = isConflict(error);
    throw error;
  }
}

/**
 * With other times and other words too, it is another label.
 * @param {Label} label @param {Span} span @param {Pair} pair
 */
export const isChangeOf = (label, span, pair) => isSameSpan(label, span) || isSamePair(label, pair);

/** @param {Target[]} targets @param {Pair} pair */
export function save(targets, { condition, object }, { asNew = false } = {}) {
  const places = targets.map(({ place: { row, key, start, end } }) => ({ row, key, start, end }));
  const pair = { condition, object };
  return inTurn("Not saved.", async () => {
    const edits = targets.map(({ label }, i) => {
      const old = label && !asNew && isChangeOf(label, places[i], pair) ? label : null;
      return { ...places[i], ...pair, id: old?.id, version: old?.version };
    });
    const saved = await change("page/labels", targets, { edits });
    announce(saved, describe(saved));
  });
}

/** @param {Saved} saved */
function describe({ name, steps }) {
  const [{ before, after }] = steps;
  const words = `“${pairText(after)}”`;
  if (!name) return `${words} was saved already.`;
  if (!isSameSpan(before, after)) return `Moved ${words} to ${spanText(after)}.`;
  const heldOut = steps.find(
    (step) => ["val", "test"].includes(step.before.split) && step.after.split === "train",
  );
  const clips = steps.length > 1 ? ` for ${counted(steps.length, "clip")}` : "";
  const move = heldOut
    ? `, and moved it from ${heldOut.before.split} to train, which lacked a word of it`
    : "";
  return `Saved ${words}${clips}${move}.`;
}

/** @param {Target[]} targets */
export function remove(targets) {
  return inTurn("Not removed.", async () => {
    const labelled = targets.filter(({ label }) => label);
    const labels = labelled.map(({ label }) => ({ id: label?.id, version: label?.version }));
    if (!labels.length) return;
    const saved = await change("page/labels/remove", labelled, { labels });
    const one = pairText(saved.steps[0].before);
    announce(
      saved,
      `Removed ${labels.length === 1 && one ? `“${one}”` : counted(labels.length, "label")}.`,
    );
  });
}

/** @param {string} question @param {Mark} mark @returns {Promise<Mark>} as it was before */
async function sendMark(question, mark) {
  const [{ relevant }] = await post(`page/marks?${question}`, { marks: [mark] });
  noteMark(question, mark);
  emit("marked");
  return { ...mark, relevant };
}

/**
 * It shows at once. Null takes the hit's mark back.
 * @param {string} question @param {Hit} hit @param {boolean | null} relevant
 */
export async function mark(question, hit, relevant) {
  const { row, key, start, end, relevant: before } = hit;
  hit.relevant = relevant;
  const isSaved = await inTurn("Not marked.", async () => {
    const old = await sendMark(question, { row, key, start, end, relevant });
    if (old.relevant !== relevant) undos.push({ question, mark: old });
  });
  if (!isSaved) hit.relevant = before;
}

/** @param {"restore" | "dismiss"} how */
export async function settleLostMarks(how) {
  if (!(await inTurn("Not done.", () => post(`page/marks/${how}`)))) return;
  forgetResults();
  emit("address");
}

export function undo() {
  return inTurn("Not undone.", async () => {
    const last = undos.pop();
    if (!last) return toast("There is nothing to undo.");
    const undoing =
      typeof last === "string"
        ? post("page/labels/undo", { name: last })
        : sendMark(last.question, last.mark);
    const { steps = [] } = await undoing.catch((error) => {
      if (!isConflict(error)) undos.push(last); // only a conflict is final
      throw error;
    });
    announce({ name: null, steps }, "Undone.");
  });
}

/** @param {string[]} ids */
export function restore(ids) {
  return inTurn("Not restored.", async () => {
    const saved = await post("page/labels/restore", { ids });
    announce(saved, `Restored ${counted(saved.steps.length, "label")}.`);
  });
}

/** @param {string[]} ids */
export const dismiss = (ids) =>
  inTurn("Not dismissed.", () => post("page/labels/dismiss", { ids }));
