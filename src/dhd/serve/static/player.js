// Plays a row's media on the file's own clock: directly, or converted a few seconds at a time.

import { h, placeholder } from "./dom.js";
import { get, messageOf, request } from "./server.js";
import { numberParam } from "./state.js";

// Each piece is converted while the one before it plays, so only the first has to be short.
const FIRST_PIECE_SECONDS = 2;
const LONGEST_PIECE_SECONDS = 8;
const PIECES_KEPT = 4;
const FRAME_FOLDER_SECONDS = 4;
const EARLY = 0.03; // at the very end stands the next clip's first frame
const LEAD = 0.07; // a browser paints frames ahead of its clock

/**
 * @typedef {{start: number, end: number, blob: Promise<Blob>, abort: AbortController | null}} Piece
 */

export const speed = () => Math.min(Math.max(numberParam("speed") || 1, 0.25), 4);

export class Player {
  video = h("video", { playsInline: true, preload: "auto", muted: true });
  element = h(".player", this.video);
  isPlaying = false;
  onchange = () => {};
  #place;
  #canPlayFile;
  #isDirect;
  /** @type {{start?: number, end?: number, loop?: boolean}} */
  #range = {};
  /** @type {Piece[]} */
  #pieces = [];
  /** @type {Piece | null} */
  #piece = null;
  /** @type {HTMLElement | null} */
  #failure = null;
  #wanted = 0;
  #isLoading = false;
  #turn = 0;
  #frame = 0;

  /**
   * It lasts until `signal` aborts.
   * @param {Place} place @param {AbortSignal} signal
   */
  static async open(place, signal) {
    const player = new Player(place, await get(`media/${place.row}`, `key=${place.key}`, signal));
    signal.throwIfAborted();
    signal.addEventListener("abort", () => player.#close());
    return player;
  }

  /** @param {Place} place @param {{seconds?: number, type?: string}} media */
  constructor(place, { seconds = FRAME_FOLDER_SECONDS, type }) {
    this.#place = place;
    this.seconds = seconds;
    this.#canPlayFile = this.#isDirect = Boolean(type && this.video.canPlayType(type));
    this.video.onerror = () => this.#cannotPlay();
    // Without the picture's codec, a browser plays the sound alone and reports no error.
    this.video.onloadedmetadata = () => this.video.videoWidth || this.#cannotPlay();
    this.video.ontimeupdate = () => this.#watch();
    this.video.onended = () => {
      if (!this.isPlaying || this.#isLoading) return;
      if (this.#piece && this.#piece.end < this.#last - EARLY) this.seek(this.#piece.end);
      else this.#finish();
    };
    this.setSpeed();
  }

  get time() {
    if (this.#isLoading || !this.video.readyState) return this.#wanted;
    return (this.#piece?.start ?? 0) + this.video.currentTime;
  }

  get #last() {
    return Math.min(this.#range.end ?? Infinity, this.seconds);
  }

  setSpeed() {
    this.video.playbackRate = this.video.defaultPlaybackRate = speed();
  }

  /**
   * From `start` to `end` or, without them, on from here.
   * @param {{start?: number, end?: number, loop?: boolean}} range
   */
  play(range = {}) {
    this.#range = range;
    this.isPlaying = true;
    this.seek(range.start ?? (this.time > this.seconds - 3 * EARLY ? 0 : this.time));
    const frame = () => {
      this.#watch();
      this.#frame = this.isPlaying ? requestAnimationFrame(frame) : 0;
    };
    if (!this.#frame) frame();
  }

  pause() {
    this.isPlaying = false;
    this.#range = {};
    this.video.pause();
    this.onchange();
  }

  /** @param {number} to */
  async seek(to) {
    const turn = ++this.#turn;
    const time = Math.max(0, Math.min(to, this.seconds - EARLY));
    this.#wanted = time;
    this.#failure?.remove();
    if (time < (this.#range.start ?? 0) || time > this.#last) this.#range = {};
    if (this.#isDirect) {
      if (!this.video.src) this.video.src = `media/${this.#place.row}/file?key=${this.#place.key}`;
    } else {
      const piece = this.#pieceAt(
        time,
        time === this.#range.start ? time : Math.floor(time),
        FIRST_PIECE_SECONDS,
      );
      if (piece !== this.#piece && !(await this.#switchTo(piece, turn))) return;
      const seconds = Math.min(2 * (piece.end - piece.start) + 1, LONGEST_PIECE_SECONDS);
      if (this.isPlaying && piece.end < this.#last - EARLY)
        this.#pieceAt(piece.end, piece.end, seconds);
    }
    this.video.currentTime = time - (this.#piece?.start ?? 0) + 0.001;
    this.#setLoading(false);
    if (this.isPlaying) this.video.play().catch(() => {}); // a later seek or pause interrupts it
  }

  /** @param {Piece} piece @param {number} turn */
  async #switchTo(piece, turn) {
    this.video.pause();
    this.#setLoading(true);
    const blob = await piece.blob.catch(messageOf);
    if (turn !== this.#turn) return false;
    if (typeof blob === "string") return Boolean(this.#fail(blob));
    URL.revokeObjectURL(this.video.src);
    [this.video.src, this.#piece] = [URL.createObjectURL(blob), piece];
    return true;
  }

  /**
   * One that has `time`, or else a new one.
   * @param {number} time @param {number} start @param {number} seconds
   */
  #pieceAt(time, start, seconds) {
    const known = this.#pieces.findLast((piece) => piece.start <= time && time < piece.end);
    if (known) return known;
    const end = this.#last - start < seconds + 0.5 ? this.#last : start + seconds;
    const { row, key } = this.#place;
    const abort = new AbortController();
    const url = `media/${row}/span?key=${key}&start=${start.toFixed(3)}&end=${end.toFixed(3)}`;
    /** @type {Piece} */
    const piece = {
      start,
      end,
      abort,
      blob: request(url, { signal: abort.signal }).then((reply) => reply.blob()),
    };
    piece.blob.then(
      () => Object.assign(piece, { abort: null }),
      () => this.#keep(this.#pieces.filter((other) => other !== piece)),
    );
    this.#keep([...this.#pieces.filter((other) => !other.abort), piece].slice(-PIECES_KEPT));
    return piece;
  }

  /**
   * The server stops converting the others.
   * @param {Piece[]} pieces
   */
  #keep(pieces) {
    for (const piece of this.#pieces) if (!pieces.includes(piece)) piece.abort?.abort();
    this.#pieces = pieces;
  }

  #watch() {
    const isAtEnd = this.time >= (this.#range.end ?? Infinity) - LEAD * speed();
    if (this.isPlaying && !this.#isLoading && isAtEnd) this.#finish();
    this.onchange();
  }

  #finish() {
    const { start = 0, end, loop } = this.#range;
    if (!loop) this.pause();
    if (loop || end != null) this.seek(loop ? start : (end ?? 0) - EARLY);
  }

  /** @param {boolean} isLoading */
  #setLoading(isLoading) {
    this.#isLoading = isLoading;
    this.element.classList.toggle("converting", isLoading);
    this.onchange();
  }

  #cannotPlay() {
    if (!this.#isDirect) return this.#fail("This browser cannot play H.264 video.");
    const { time } = this;
    this.#isDirect = false;
    this.seek(time);
  }

  /**
   * The next seek starts afresh.
   * @param {string} message
   */
  #fail(message) {
    const range = this.#range;
    this.#unload();
    this.#isDirect = this.#canPlayFile;
    this.pause();
    this.#setLoading(false);
    const again = () => this.play({ ...range, start: range.loop ? range.start : this.#wanted });
    this.#failure = placeholder(
      message,
      "",
      !range.loop && h("button", { onclick: again }, "Try again"),
    );
    this.element.append(this.#failure);
  }

  #unload() {
    this.#turn++;
    this.#piece = null;
    URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load(); // frees the connection
  }

  #close() {
    this.onchange = () => {};
    this.pause();
    this.#unload();
    this.#keep([]);
    this.element.remove();
  }
}
