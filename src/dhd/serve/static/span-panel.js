// The video view's side: the chosen span, its label, and the run's predictions for it.

import { counted, fill, h, icon, pairText, scoreText, spanText } from "./dom.js";
import { acceptButton, LabelForm, labelLine, removeButton } from "./labels.js";
import { isChangeOf, remove, save, Target } from "./saves.js";
import { get, messageOf } from "./server.js";
import { isAdjusted, isSamePair, isSameSpan } from "./spans.js";
import { emit, hasQuestion, likeAddress, model, note, param, params, server } from "./state.js";

export class SpanPanel {
  /** @type {Target[]} Clips, or the one span of a timeline. */
  targets = [];
  /** @type {Prediction[]} */
  pairs = [];
  /** @type {Hit | undefined} The one that was opened. */
  hit;
  /** @type {Label[]} */
  #labels = [];
  #parts = { span: h("div"), label: h(".line"), accept: h(".actions"), pairs: h("div") };
  #add = h(
    "button",
    { hidden: true, title: "Keep the label where it is, and add this span" },
    "Add as another",
  );
  #drawn = "";
  #file;
  #results;
  #signal;

  /**
   * @param {VideoFile} file
   * @param {import("./results.js").Results} results
   * @param {AbortSignal} signal
   */
  constructor(file, results, signal) {
    this.#file = file;
    this.#results = results;
    this.#signal = signal;
    this.form = new LabelForm(
      {
        onsave: (pair, submitter) => this.#saveTyped(pair, submitter === this.#add),
        oncancel: () => this.#leaveForm(),
      },
      this.#add,
    );
    this.form.element.addEventListener("input", () => this.#drawButtons());
    this.form.element.addEventListener("focusout", ({ relatedTarget }) => {
      if (!this.form.element.contains(/** @type {Node | null} */ (relatedTarget))) emit("labels");
    });
    const { span, label, accept, pairs } = this.#parts;
    const facts = Object.entries({ path: file.path, ...file.columns });
    this.element = h(
      "aside.panel",
      h("section", span, label, this.form.element, accept),
      model().head && h("section", h("h2", "Predictions"), pairs),
      h(
        "section",
        h(
          "dl.facts",
          facts.map(([name, cell]) => [h("dt", name), h("dd", cell)]),
        ),
      ),
    );
  }

  /** @returns {Place} */
  get span() {
    const end = Math.max(...this.targets.map(({ place }) => place.end ?? Infinity));
    return { ...this.targets[0].place, end: end < Infinity ? end : null };
  }

  get suggestion() {
    const isHit = this.hit && this.targets.length === 1 && isSameSpan(this.hit, this.span);
    const { typed } = this.#results;
    // As on its card: where a search's hit has none, the run's best pair would mislead.
    if (isHit && hasQuestion()) return this.hit?.suggestion ?? typed;
    return (isHit && (this.hit?.suggestion ?? typed)) || this.pairs[0] || typed;
  }

  /**
   * In a timeline, a span that adjusts the last one keeps its label, which a save then moves.
   * @param {Place[]} places @param {string} [id] of the label that was picked
   */
  choose(places, id) {
    const [old] = this.targets;
    if (server.timeline && old && !id && isAdjusted(old.label ?? old.place, places[0])) {
      old.place = places[0];
      old.label = this.#labels.find((label) => isSameSpan(label, old.place)) ?? old.label;
    } else {
      this.targets = places.map((place) => new Target(place, this.#labelOf(place, id)));
      for (const target of this.targets) target.isBeingEdited = () => this.form.isInUse;
    }
    const whole =
      { video: "Whole video", image: "Image", frames: "Frames" }[this.#file.kind] ?? "Whole file";
    fill(
      this.#parts.span,
      h(
        ".spread",
        h(
          "h2",
          spanText(this.span) || whole,
          places.length > 1 && h("span.quiet", ` · ${counted(places.length, "clip")}`),
        ),
        places.length === 1 &&
          h(
            "a.button",
            { href: likeAddress(this.span), title: "More like this (M)" },
            icon("similar"),
            "More like this",
          ),
      ),
    );
    this.pairs = [];
    this.draw({ hasMoved: true });
    if (model().head) this.#loadPairs();
  }

  /** @param {Place} place @param {string | undefined} id */
  #labelOf(place, id) {
    const fits = server.timeline ? isAdjusted : isSameSpan;
    const named = this.#labels.find((label) => label.id === id && fits(label, place));
    return named ?? this.#labels.find((label) => isSameSpan(label, place));
  }

  /**
   * @param {Label[]} labels all of the video's
   * @param {Step[]} [steps] if they are this tab's own doing
   */
  learn(labels, steps) {
    this.#labels = labels;
    for (const target of this.targets) {
      if (steps) target.follow(steps);
      else target.learn(this.#labelOf(target.place, target.label?.id));
    }
    if (this.targets.length) this.draw();
  }

  /** The label of the one chosen span. */
  get #label() {
    return this.targets.length === 1 ? this.targets[0].label : null;
  }

  draw({ hasMoved = false } = {}) {
    const { suggestion, span, form } = this;
    const label = this.#label;
    const labels = this.targets.flatMap((target) => target.label ?? []);
    if (hasMoved ? !form.isTyped : !form.isInUse) form.show(labels[0] ?? suggestion);
    this.#drawButtons();
    const id = label && !isSameSpan(label, span) ? label.id : "";
    if (id !== param("label") && !this.#signal.aborted) note({ label: id });
    const state = JSON.stringify([labels, suggestion, span]);
    if (state === this.#drawn) return; // a button that is replaced would miss its click
    this.#drawn = state;
    const text = this.targets.length > 1 ? `${labels.length} of them labelled` : "No label";
    fill(
      this.#parts.label,
      label ? labelLine(label, span) : h("span.quiet", text),
      h("span.gap"),
      labels.length > 0 && removeButton(() => remove(this.targets), "X"),
    );
    fill(
      this.#parts.accept,
      acceptButton(label, suggestion, () => this.accept()),
    );
  }

  #drawButtons() {
    const label = this.#label;
    const moves =
      label && !isSameSpan(label, this.span) && isChangeOf(label, this.span, this.form.pair);
    this.#add.hidden = !moves;
    const text = moves ? "Move" : "Save";
    if (this.form.button.textContent !== text) this.form.button.textContent = text;
  }

  async #loadPairs() {
    const { place } = this.targets[0];
    if (this.targets.length > 1)
      return fill(this.#parts.pairs, h("p.quiet", "Choose one clip to see them."));
    fill(this.#parts.pairs, h("p.quiet", "Loading…"));
    const search = params(["model"], { start: place.start, end: place.end });
    /** @type {Prediction[] | string} */
    const pairs = await get(`page/videos/${place.row}/pairs`, search, this.#signal).catch(
      messageOf,
    );
    if (place !== this.targets[0].place || this.targets.length > 1) return;
    if (typeof pairs === "string") return fill(this.#parts.pairs, h("p.quiet", pairs));
    this.pairs = pairs;
    fill(
      this.#parts.pairs,
      pairs.map((pair, i) =>
        h(
          "button.prediction.once",
          {
            title: `Label it “${pairText(pair)}” (${i + 1})`,
            onclick: () => save(this.targets, pair),
          },
          h("kbd", i + 1),
          h("span.words", pairText(pair)),
          !pair.seen && h("span.tag", { title: "Training never saw this pair" }, "unseen"),
          h("span.gap"),
          h("span.quiet", scoreText(pair.score)),
        ),
      ),
    );
    this.draw();
  }

  accept() {
    if (this.suggestion) save(this.targets, this.suggestion);
    else this.form.focus();
  }

  #leaveForm() {
    /** @type {HTMLElement | null} */ (document.activeElement)?.blur();
    this.draw();
  }

  /**
   * The words stay in the form until they are saved.
   * @param {Pair} pair @param {boolean} asNew
   */
  async #saveTyped(pair, asNew) {
    const saving = save(this.targets, pair, { asNew });
    this.form.isTyped = true;
    this.#results.typed = pair;
    this.#leaveForm();
    if ((await saving) && isSamePair(pair, this.form.pair)) this.form.isTyped = false;
    this.draw();
  }
}
