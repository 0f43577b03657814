// One hit: a thumbnail that plays, its label, and what can be done with it.

import { fill, h, iconButton, isTyping, scoreText, spanText } from "./dom.js";
import { acceptButton, LabelForm, labelLine, removeButton } from "./labels.js";
import { chanceText, markButtons } from "./marks.js";
import { Player } from "./player.js";
import { isChosen, toggleChosen } from "./results.js";
import { remove, save, Target } from "./saves.js";
import { isSamePair, isSameSpan } from "./spans.js";
import { emit, go, hasQuestion, likeAddress, note, videoAddress } from "./state.js";
import { thumbnail } from "./thumbnail.js";

const HOVER_MILLISECONDS = 200;

/** @type {{card: Card, abort: AbortController} | null} */
let playing = null;

export function stopPlaying() {
  playing?.abort.abort();
  playing = null;
}

/**
 * @typedef {object} Grid
 * @property {(hit: Hit) => Pair | null} suggestion
 * @property {(pair: Pair) => void} remember
 * @property {(card: Card, relevant: boolean | null) => void} mark
 * @property {() => void} onchoose
 */

export class Card {
  /** @type {Label | undefined} The label of nearly the same span. It is shown, and left alone. */
  #near;
  /** @type {LabelForm | null} */
  #form = null;
  #saves = 0;
  #drawn = "";
  #line = h(".line");
  #rest = h(".rest");
  #scores = h("span.corner.scores");
  #choice = h("input.choice", {
    type: "checkbox",
    tabIndex: -1,
    title: "Choose (S)",
    "aria-label": "Choose",
  });

  /** @param {Hit} hit @param {number} rank from 1 @param {Grid} grid */
  constructor(hit, rank, grid) {
    this.hit = hit;
    this.rank = rank;
    this.grid = grid;
    this.target = new Target(hit, null);
    this.target.isBeingEdited = () => Boolean(this.#form);
    this.picture = Object.assign(thumbnail(hit, { hit: rank }), { tabIndex: -1 });
    this.element = h(
      "article.card",
      { tabIndex: 0 },
      this.picture,
      this.#choice,
      h(".body", this.#line, this.#rest),
    );
    const corner = spanText(hit) || { frames: "frames", video: "whole video" }[hit.kind];
    this.picture.append(this.#scores);
    this.#choice.onchange = () => this.choose();
    if (corner) this.picture.append(h("span.corner.time", corner));
    this.#followPointer();
  }

  #followPointer() {
    let timer = 0;
    this.picture.onpointerenter = ({ pointerType }) => {
      if (pointerType === "mouse") timer = setTimeout(() => this.play(), HOVER_MILLISECONDS);
    };
    this.picture.onpointerleave = () => {
      clearTimeout(timer);
      if (playing?.card === this && !this.#form) stopPlaying();
    };
    // Keys go to the card with the focus. One that merely appears under the pointer gets none.
    this.picture.onpointermove = () => isTyping() || this.element.focus({ preventScroll: true });
    this.picture.onclick = () => {
      this.picture.href = this.#address();
    };
  }

  /** Whether it must stay where it is when the hits are ranked again. */
  get isInUse() {
    return Boolean(this.#form || this.#saves || this.element.matches(":hover"));
  }

  get suggestion() {
    return this.grid.suggestion(this.hit) ?? this.target.label;
  }

  /** @param {Label[]} labels the nearest first */
  learn(labels) {
    const exact = labels.filter((label) => isSameSpan(label, this.hit));
    this.target.learn(exact.find(({ id }) => id === this.target.label?.id) ?? exact[0]);
    this.#near = labels.find((label) => !exact.includes(label));
    this.draw();
  }

  /** It leaves an open form alone, and buttons too unless they change. */
  draw() {
    const {
      hit,
      suggestion,
      target: { label },
    } = this;
    const shown = label ?? this.#near;
    this.#drawRanking();
    const state = JSON.stringify([
      shown,
      suggestion,
      hit.relevant,
      this.#saves > 0,
      Boolean(this.#form),
    ]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    const hadFocus = this.element.contains(document.activeElement);
    this.element.classList.toggle("own", Boolean(shown?.labelled_at));
    fill(
      this.#line,
      this.#saves
        ? h("span.quiet", "Saving…")
        : shown
          ? labelLine(shown, hit)
          : h("span.quiet", "No label"),
      h("span.gap"),
      label?.labelled_at && !this.#form && removeButton(() => this.remove(), "X"),
    );
    const columns = Object.entries(hit.columns).map(([name, cell]) => `${name}: ${cell}`);
    if (!this.#form) {
      fill(
        this.#rest,
        h(
          ".line",
          h(".file", { title: [hit.path, `row ${hit.row}`, ...columns].join("\n") }, hit.name),
          h("span.gap"),
          hasQuestion() && markButtons(hit, (relevant) => this.grid.mark(this, relevant)),
        ),
        h(
          ".actions",
          !this.#isCovered && acceptButton(label, suggestion, () => this.accept()),
          !suggestion && h("button", { onclick: () => this.correct() }, "Label…"),
          h("span.gap"),
          suggestion && iconButton("edit", "Correct", () => this.correct(), "C"),
          iconButton("similar", "More like this", () => this.similar(), "M"),
        ),
      );
    }
    if (hadFocus && !this.element.contains(document.activeElement))
      this.element.focus({ preventScroll: true });
  }

  #drawRanking() {
    const { score, probability, relevant } = this.hit;
    fill(
      this.#scores,
      probability != null &&
        relevant == null &&
        h("strong.chance", { title: "The chance that it is right" }, chanceText(probability)),
      score != null && h("span.score", { title: "Score" }, scoreText(score)),
    );
    this.element.dataset.mark = relevant == null ? "" : relevant ? "right" : "wrong";
    this.#choice.checked = isChosen(this.hit);
  }

  choose() {
    toggleChosen(this.hit);
    this.element.focus({ preventScroll: true });
    this.draw();
    this.grid.onchoose();
  }

  /** Whether accepting would label the same moment twice. */
  get #isCovered() {
    return !this.target.label && isSamePair(this.#near, this.suggestion);
  }

  async play() {
    stopPlaying();
    if (!["video", "frames"].includes(this.hit.kind) || !this.picture.checkVisibility()) return;
    playing = { card: this, abort: new AbortController() };
    const { signal } = playing.abort;
    const player = await Player.open(this.hit, signal).catch(() => null);
    if (!player) return; // the thumbnail tells of a bad file
    const [start, end] = [this.hit.start ?? 0, Math.min(this.hit.end ?? Infinity, player.seconds)];
    const bar = h(".played");
    player.onchange = () => {
      bar.style.width = `${(100 * (player.time - start)) / (end - start)}%`;
    };
    player.element.append(bar);
    this.picture.append(player.element);
    player.play({ start, end, loop: true });
  }

  toggle() {
    if (playing?.card === this) stopPlaying();
    else this.play();
  }

  /** Back then leads to this card. */
  #address() {
    note({ hit: this.rank });
    return videoAddress(this.hit, { hit: this.rank });
  }

  open() {
    go(this.#address());
  }

  similar() {
    note({ hit: this.rank });
    go(likeAddress(this.hit));
  }

  accept() {
    if (!this.suggestion) this.correct();
    else if (!this.#isCovered) this.#show(save([this.target], this.suggestion));
  }

  remove() {
    this.#show(remove([this.target]));
  }

  correct() {
    (this.#form ?? this.#openForm(this.target.label ?? this.suggestion)).focus();
  }

  /** @param {Pair | null} pair */
  #openForm(pair) {
    const close = () => {
      this.#form = null;
      this.element.focus({ preventScroll: true });
      this.draw();
    };
    const cancel = () => {
      close();
      emit("labels");
    };
    /** @param {Pair} typed */
    const onsave = async (typed) => {
      const saving = this.#show(save([this.target], typed));
      close();
      this.grid.remember(typed);
      if (!(await saving) && !this.#form) this.#openForm(typed);
    };
    const form = new LabelForm(
      { onsave, oncancel: cancel },
      h("button", { type: "button", onclick: cancel }, "Cancel"),
    );
    form.show(pair);
    this.#form = form;
    this.draw();
    fill(this.#rest, form.element);
    return form;
  }

  /** @param {Promise<boolean>} saving */
  async #show(saving) {
    this.#saves++;
    this.draw();
    const isSaved = await saving;
    this.#saves--;
    this.draw();
    return isSaved;
  }
}
