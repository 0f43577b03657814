// Plays a row's media on the file's own clock: directly, or converted a few seconds at a time.

import { app, get, request } from "./app.js";
import { fill, h, icon } from "./dom.js";

const PIECE_SECONDS = 6;
const FRAME_FOLDER_SECONDS = 4;
const EARLY = 0.03; // at the very end stands the next clip's first frame
const LEAD = 0.07; // a browser paints frames ahead of its clock

export function pictureAddress({ row, start, end }, large = false) {
  const search = new URLSearchParams({ v: app.state.version });
  for (const [name, value] of Object.entries({ start, end, large: large || null })) {
    if (value != null) search.set(name, value);
  }
  return `media/${row}/picture?${search}`;
}

export function placeholder(text, title = "") {
  return h(".placeholder", { title }, icon("missing"), h("span", text));
}

export class Player {
  video = h("video", { playsInline: true, preload: "auto", muted: true });
  element = h(".player", this.video);
  isPlaying = false;
  onchange = () => {};
  #row; #isDirect; #range = {}; #wanted = 0; #piece = null; #isLoading = false; #turn = 0;
  #pieces = new Map();
  #closing = new AbortController();

  /** With `only`, nothing outside that span is converted. */
  static async open(row, signal, only) {
    return new Player(row, await get(`media/${row}`, "", signal), only);
  }

  constructor(row, { seconds = FRAME_FOLDER_SECONDS, type }, only = {}) {
    const plays = Boolean(type && this.video.canPlayType(type));
    [this.#row, this.#isDirect, this.seconds] = [row, plays, seconds];
    this.origin = only.start ?? 0;
    this.last = Math.min(only.end ?? seconds, seconds);
    if (plays) this.video.src = `media/${row}/file?v=${app.state.version}`;
    this.video.onerror = () => {
      if (!this.#isDirect) return this.#fail("This browser cannot play H.264 video.");
      this.#isDirect = false; // it lacks a codec that most have
      this.seek(this.#wanted);
    };
    // Without the picture's codec, a browser plays the sound alone and reports no error.
    this.video.onloadedmetadata = () => this.video.videoWidth || this.video.onerror?.();
    this.video.ontimeupdate = () => this.#watch();
    this.video.onended = () => {
      const next = this.#piece?.end ?? Infinity;
      if (next < Math.min(this.#range.end ?? Infinity, this.last) - EARLY) this.seek(next);
      else this.#finish();
    };
  }

  get time() {
    if (this.#isLoading || !this.video.readyState) return this.#wanted;
    return (this.#piece?.start ?? 0) + this.video.currentTime;
  }

  /** From `start` to `end` or, without them, on from here. */
  play({ start, end, loop = false } = {}) {
    this.#range = { start, end, loop };
    this.isPlaying = true;
    if (start != null) this.origin = start;
    this.seek(start ?? (this.time > this.seconds - 3 * EARLY ? 0 : this.time));
    const frame = () => {
      this.#watch();
      this.frame = this.isPlaying && requestAnimationFrame(frame);
    };
    if (!this.frame) frame();
  }

  pause() {
    this.isPlaying = false;
    this.#range = {};
    this.video.pause();
    this.onchange();
  }

  async seek(time) {
    const turn = ++this.#turn;
    this.#wanted = time = Math.max(0, Math.min(time, this.seconds - EARLY));
    if (time < this.#range.start || time > this.#range.end) this.#range = {};
    if (!this.#isDirect && !(this.#piece?.start <= time && time < this.#piece.end)) {
      const piece = this.#pieceAt(time);
      this.video.pause();
      this.#setLoading(true);
      const blob = await this.#fetch(piece).catch((error) => error);
      if (turn !== this.#turn) return;
      if (blob instanceof Error) return this.#fail(blob.message);
      URL.revokeObjectURL(this.video.src);
      [this.video.src, this.#piece] = [URL.createObjectURL(blob), piece];
      if (piece.end < this.last - EARLY) this.#fetch(this.#pieceAt(piece.end)).catch(() => {});
    }
    this.video.currentTime = time - (this.#piece?.start ?? 0) + 0.001;
    this.#setLoading(false);
    if (this.isPlaying) this.video.play().catch(() => {}); // a later seek or pause interrupts it
  }

  close() {
    this.onchange = () => {};
    this.pause();
    this.#turn++;
    this.#closing.abort();
    this.video.onerror = null;
    URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load(); // frees the connection
    this.element.remove();
  }

  #pieceAt(time) {
    const start = this.origin + PIECE_SECONDS * Math.floor((time - this.origin + 1e-6) / PIECE_SECONDS);
    return { start: Math.max(0, start), end: Math.min(start + PIECE_SECONDS, this.last) };
  }

  #fetch({ start, end }) {
    const url = `media/${this.#row}/span?start=${start.toFixed(3)}&end=${end.toFixed(3)}&v=${app.state.version}`;
    if (!this.#pieces.has(url)) {
      const abort = new AbortController();
      const signal = AbortSignal.any([abort.signal, this.#closing.signal]);
      this.#pieces.set(url, { abort, blob: request(url, { signal }).then((response) => response.blob()) });
    }
    const { blob } = this.#pieces.get(url);
    for (const [old, { abort }] of [...this.#pieces].slice(0, -2)) {
      if (old !== url && this.#pieces.delete(old)) abort.abort();
    }
    return blob;
  }

  #watch() {
    if (this.isPlaying && !this.#isLoading && this.time >= this.#range.end - LEAD) this.#finish();
    this.onchange();
  }

  #finish() {
    const { start, end, loop } = this.#range;
    if (loop) return this.seek(start);
    this.pause();
    if (end != null) this.seek(end - EARLY);
  }

  #setLoading(isLoading) {
    this.#isLoading = isLoading;
    this.element.classList.toggle("converting", isLoading);
    this.onchange();
  }

  #fail(message) {
    this.pause();
    this.#setLoading(false);
    this.element.classList.add("failed");
    fill(this.element, placeholder(message));
  }
}
