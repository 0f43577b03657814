// A video's time axis, with tracks of scores and of labelled blocks. A click seeks, a mouse's drag
// marks a span, and a finger's scrolls.

import { clock, fill, h, scoreText, spanText, svg } from "./dom.js";

const TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
const TICK_PIXELS = 64;
const DRAG_PIXELS = 4;
const SPAN_PIXELS = 42;
const MOST_PIXELS = 100_000;

/** @typedef {Span & {text: string, kind: string, label?: Label}} Block */
/**
 * @typedef {{onseek(time: number): void, onmark(span: Span): void, onpick(span: Span, label?:
 * Label): void}} Handlers
 */

export class Timeline {
  zoomed = 1;
  /** @type {Record<string, {name: HTMLElement, lane: HTMLElement, title: string}>} */
  #tracks = {};
  /** @type {WeakMap<Element, Span & {label?: Label}>} */
  #blocks = new WeakMap();
  /** @type {Span | null} */
  #selected = null;
  #time = 0;
  #names = h(".names", h(".ruler"));
  #ruler = h(".ruler");
  #selection = h(".selection", { hidden: true });
  #head = h(".head");
  #canvas = h(".canvas", this.#ruler, this.#selection, this.#head);
  #scroller = h(".scroller", this.#canvas);
  element = h(".timeline", this.#names, this.#scroller);

  /** @param {number} seconds @param {Handlers} handlers */
  constructor(seconds, handlers) {
    this.seconds = seconds;
    new ResizeObserver(() => this.#drawRuler()).observe(this.#canvas);
    this.#canvas.onpointerdown = (down) => down.button || this.#follow(down, handlers);
  }

  /** @param {PointerEvent} down @param {Handlers} handlers */
  #follow(down, { onseek, onmark, onpick }) {
    const canvas = this.#canvas;
    const block = this.#blocks.get(
      /** @type {Element} */ (down.target).closest(".block") ?? canvas,
    );
    const from = this.#timeAt(down);
    /** @param {PointerEvent} event */
    const isDrag = (event) => Math.abs(event.clientX - down.clientX) > DRAG_PIXELS;
    /** @param {PointerEvent} event */
    const marked = (event) => ({
      start: Math.min(from, this.#timeAt(event)),
      end: Math.max(from, this.#timeAt(event)),
    });
    const marks = down.pointerType !== "touch";
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (event) => marks && isDrag(event) && this.#drawSelection(marked(event));
    canvas.onlostpointercapture = () => {
      canvas.onpointermove = canvas.onpointerup = null;
      this.#drawSelection(this.#selected);
    };
    canvas.onpointerup = (event) => {
      if (isDrag(event)) return marks && onmark(marked(event));
      if (block) onpick(block, block.label);
      else onseek(from);
    };
  }

  /** @param {PointerEvent} event */
  #timeAt({ clientX }) {
    const { left, width } = this.#canvas.getBoundingClientRect();
    return Math.max(0, Math.min(1, (clientX - left) / width)) * this.seconds;
  }

  /** @param {string} name @param {string} title */
  addTrack(name, title) {
    this.#tracks[name] = {
      name: h(`.track.${name}`, h("span", title)),
      lane: h(`.track.${name}`),
      title,
    };
    this.#names.append(this.#tracks[name].name);
    this.#canvas.append(this.#tracks[name].lane);
    this.say(name, "Loading…");
  }

  /** @param {string} name @param {string} text */
  say(name, text) {
    fill(this.#tracks[name].lane, h("span.message", { title: text }, text));
  }

  /**
   * Blocks that overlap go one below the other, so none hides another.
   * @param {string} name @param {Block[]} blocks @param {string} otherwise
   */
  showBlocks(name, blocks, otherwise) {
    /** @type {number[]} */
    const ends = [];
    const elements = blocks
      .toSorted((a, b) => (a.start ?? 0) - (b.start ?? 0))
      .map((block) => {
        const free = ends.findIndex((end) => end <= (block.start ?? 0) + 1e-3);
        const level = free < 0 ? ends.length : free;
        ends[level] = block.end ?? Infinity;
        const element = h(
          `.block.${block.kind}`,
          { title: `${block.text}\n${spanText(block)}`, style: this.#place(block) },
          h("span", block.text),
        );
        element.style.setProperty("--level", `${level}`);
        this.#blocks.set(element, block);
        return element;
      });
    const { name: heading, lane } = this.#tracks[name];
    for (const track of [heading, lane]) track.style.setProperty("--levels", `${ends.length || 1}`);
    if (blocks.length) fill(lane, elements);
    else this.say(name, otherwise);
  }

  /**
   * A curve through the windows' middles, or a bar for each clip.
   * @param {[start: number, end: number, score: number][]} points @param {boolean} asBars
   */
  showScores(points, asBars) {
    const { name, lane, title } = this.#tracks.scores;
    if (!points.length) return this.say("scores", "This video is too short or unfinished.");
    const scores = points.map(([, , score]) => score);
    const [low, high] = [Math.min(...scores), Math.max(...scores)];
    // A head's worst log-scale scores would flatten all others. Cosines stay nearly linear.
    /** @param {number} score */
    const height = (score) =>
      94 - 88 * (high > low ? Math.log1p(high - score) / Math.log1p(high - low) : 0.5);
    fill(name, h("small", scoreText(high)), h("span", title), h("small", scoreText(low)));
    if (asBars) {
      return fill(
        lane,
        points.map(([start, end, score]) => {
          const style = { ...this.#place({ start, end }), height: `${height(score)}%` };
          const bar = h(".block.bar", {
            title: `${scoreText(score)}\n${spanText({ start, end })}`,
            style,
          });
          this.#blocks.set(bar, { start, end });
          return bar;
        }),
      );
    }
    const curve = points.map(([start, end, score]) => [(start + end) / 2, 100 - height(score)]);
    const line = [[0, curve[0][1]], ...curve, [this.seconds, curve[curve.length - 1][1]]].join(" ");
    fill(
      lane,
      svg(
        "svg",
        {
          viewBox: `0 0 ${this.seconds} 100`,
          preserveAspectRatio: "none",
          role: "img",
          "aria-label": "The query's score over time",
        },
        svg("polygon", { points: `0,100 ${line} ${this.seconds},100` }),
        svg("polyline", { points: line }),
      ),
    );
  }

  /** @param {Span | null} span */
  select(span) {
    this.#selected = span;
    this.#drawSelection(span);
  }

  /** @param {Span | null} span */
  #drawSelection(span) {
    this.#selection.hidden = !span;
    if (span) Object.assign(this.#selection.style, this.#place(span));
  }

  /**
   * It follows the playhead, unless the user has scrolled away from that.
   * @param {number} time
   */
  showTime(time) {
    if (time === this.#time) return;
    const follows = this.#isHeadInView() || Math.abs(time - this.#time) > 0.5;
    this.#time = time;
    this.#head.style.left = `${(100 * time) / this.seconds}%`;
    if (follows && !this.#canvas.onpointermove && !this.#isHeadInView()) this.zoom(1);
  }

  #isHeadInView() {
    const x = this.#head.offsetLeft - this.#scroller.scrollLeft;
    return x >= -1 && x <= this.#scroller.clientWidth;
  }

  /** @param {number} factor */
  zoom(factor) {
    const most = Math.min(this.seconds, MOST_PIXELS / this.#scroller.clientWidth);
    this.zoomed = Math.max(1, Math.min(this.zoomed * factor, most));
    this.#canvas.style.width = `${100 * this.zoomed}%`;
    this.#scroller.scrollLeft = this.#head.offsetLeft - this.#scroller.clientWidth / 2;
  }

  /**
   * Zoom in until a span as long as this one has room for its words.
   * @param {Span} span
   */
  fit({ start, end }) {
    const seconds = (end ?? this.seconds) - (start ?? 0);
    this.zoom((SPAN_PIXELS * this.seconds) / seconds / this.#scroller.clientWidth);
  }

  /** @param {Span} span */
  #place({ start, end }) {
    const [from, to] = [start ?? 0, Math.min(end ?? Infinity, this.seconds)];
    return {
      left: `${(100 * from) / this.seconds}%`,
      width: `${(100 * (to - from)) / this.seconds}%`,
    };
  }

  #drawRuler() {
    const pixels = this.#canvas.clientWidth / this.seconds;
    const step = TICKS.find((seconds) => seconds * pixels >= TICK_PIXELS) ?? this.seconds;
    fill(
      this.#ruler,
      Array.from({ length: Math.ceil(this.seconds / step - 0.5) }, (_, i) =>
        h(
          "span",
          { style: { left: `${(100 * i * step) / this.seconds}%` } },
          clock(i * step, step < 1 ? 1 : 0),
        ),
      ),
    );
  }
}
