// One file: its player and timeline. The address holds the span, the time, the zoom and the hit.

import {
  $,
  clock,
  fill,
  h,
  icon,
  iconButton,
  notice,
  pairText,
  placeholder,
  toast,
} from "./dom.js";
import { chanceText, markButtons } from "./marks.js";
import { Player, speed } from "./player.js";
import { PAGE, resultsHere, wantedCount } from "./results.js";
import { allSaved, ifCurrent, mark, remove, save } from "./saves.js";
import { get, messageOf } from "./server.js";
import { SpanPanel } from "./span-panel.js";
import { isSameSpan, overlap, SHORTEST_SECONDS } from "./spans.js";
import {
  address,
  go,
  hasQuestion,
  LIST,
  likeAddress,
  model,
  note,
  noteSoon,
  numberParam,
  on,
  param,
  params,
  restoreScroll,
  SCORING,
  server,
  videoAddress,
} from "./state.js";
import { pictureAddress } from "./thumbnail.js";
import { Timeline } from "./timeline.js";

const SPEEDS = [0.25, 0.5, 1, 1.5, 2, 4];

/** @type {VideoView | null} */
let view = null;
let opening = new AbortController();
let stepper = h(".stepper");
let reranking = Promise.resolve();

on("saved", (steps) => view?.follow(steps));
on("marked", () => {
  if ($("#video").hidden) return;
  drawStepper();
  const isReached = (/** @type {number} */ index) => index < (numberParam("hit") ?? 0);
  reranking = resultsHere()
    .rerank(wantedCount(), isReached)
    .catch(() => {}); // the old order serves
});

export async function show() {
  hide();
  opening = new AbortController();
  const { signal } = opening;
  const path = `page/videos/${encodeURIComponent(param("row"))}`;
  stepper = h(".stepper");
  fill($("#video"), heading(h("span.gap"), stepper), h(".watch", h(".stage.pulse")));
  const hitsLoaded = findHit(signal);
  try {
    /** @type {VideoFile} */
    const file = await get(path, "", signal);
    const moves = ["video", "frames"].includes(file.kind);
    const [player, labels] = await Promise.all([
      moves ? Player.open(file, signal).catch(messageOf) : null,
      allSaved()
        .then(() => get(`${path}/labels`, "", signal))
        .catch(messageOf),
    ]);
    if (signal.aborted) return;
    view = new VideoView(file, player, signal);
    fill($("#video"), heading(h("h1", { title: file.path }, file.name), stepper), view.element);
    view.start(labels);
    restoreScroll();
    await hitsLoaded;
    if (signal.aborted) return;
    drawStepper();
    view.setHit(hitHere());
  } catch (error) {
    if (!signal.aborted)
      fill($("#video"), heading(), notice("This cannot be shown", messageOf(error), tryAgain()));
  }
}

export function hide() {
  opening.abort();
  view = null;
}

export const refreshLabels = () => view?.loadLabels();

/** @param {string} key @param {KeyboardEvent} event @returns {Action} */
export function action(key, event) {
  /** @type {Record<string, Action>} */
  const actions = { Escape: () => go(address(LIST)), j: () => step(1), k: () => step(-1) };
  // Also while the video loads, or the key would pass for typing and block those that follow.
  if (hasQuestion()) Object.assign(actions, { y: () => judge(true), n: () => judge(false) });
  return actions[key] ?? view?.action(key, event);
}

const tryAgain = () => h("button", { onclick: show }, "Try again");

/** @param {Child[]} more */
function heading(...more) {
  const back = h(
    "a.button",
    { href: address(LIST) },
    icon("left"),
    hasQuestion() ? "Hits" : "Footage",
  );
  return h(".heading", back, more);
}

/** The hit that the address names, if it is in this video. */
function hitHere() {
  const hit = resultsHere().hits[(numberParam("hit") ?? 0) - 1];
  return hit && hit.path === view?.file.path ? hit : undefined;
}

/** @param {AbortSignal} signal */
async function findHit(signal) {
  const results = resultsHere();
  if (!param("hit") || results.hits.length >= wantedCount()) return;
  const span = { start: numberParam("from"), end: numberParam("to") };
  await results.load(wantedCount()).catch(() => {}); // the score's track says why
  // Hits that were marked are not found again, so after a reload the others have other ranks.
  if (signal.aborted || !(results.found?.right || results.found?.wrong) || param("marked")) return;
  const index = results.hits.findIndex(
    (hit) => hit.row === numberParam("row") && overlap(hit, span) > 0,
  );
  note({ hit: index + 1 });
}

function drawStepper() {
  const [rank, results, hit] = [numberParam("hit"), resultsHere(), hitHere()];
  if (rank == null || !results.hits.length) return;
  const total = results.found?.total ?? Math.min(results.hits.length, wantedCount());
  fill(
    stepper,
    hit?.probability != null &&
      hit.relevant == null &&
      h("strong", { title: "The chance that it is right" }, chanceText(hit.probability)),
    hit && hasQuestion() && markButtons(hit, judge),
    iconButton("left", "Previous hit", () => step(-1), "K"),
    rank > 0 && h("span.quiet", `${rank} of ${total.toLocaleString("en")}`),
    iconButton("right", "Next hit", () => step(1), "J"),
  );
}

/** @param {boolean | null} relevant */
async function judge(relevant) {
  const [hit, { signal }] = [hitHere(), opening];
  if (!hit) return;
  await mark(resultsHere().question, hit, relevant);
  await reranking;
  if (!signal.aborted && relevant != null && hit.relevant === relevant) step(1);
}

/** @param {number} by */
async function step(by) {
  const [here, results, { signal }] = [numberParam("hit"), resultsHere(), opening];
  if (here == null) return;
  const rank = here + by;
  const top = rank > wantedCount() ? wantedCount() + 2 * PAGE : numberParam("top");
  try {
    if (rank > results.hits.length) await results.load(top ?? PAGE);
  } catch (error) {
    return signal.aborted || toast(messageOf(error), { isError: true });
  }
  const next = results.hits[rank - 1];
  if (next && !signal.aborted) go(videoAddress(next, { top, hit: rank }), { replace: true });
  else if (by > 0 && !next) toast("That was the last one.");
}

class VideoView {
  /** @type {Label[]} */
  #labels = [];

  /**
   * @param {VideoFile} file
   * @param {Player | string | null} player or why there is none
   * @param {AbortSignal} signal
   */
  constructor(file, player, signal) {
    this.file = file;
    this.signal = signal;
    this.player = player instanceof Player ? player : null;
    const ends = file.clips.map(({ end }) => end ?? 0);
    this.seconds =
      (file.kind === "video" && this.player?.seconds) || file.seconds || Math.max(0, ...ends);
    this.panel = new SpanPanel(file, resultsHere(), signal);
    this.timeline = this.seconds > 0 ? this.#makeTimeline() : null;
    this.element = h(
      ".watch",
      h(
        ".screen",
        h(".stage", this.#stage(player)),
        (this.player || this.timeline) && this.#controls(),
      ),
      this.timeline?.element,
      this.panel.element,
    );
    document.title = `${file.name} · dhd`;
  }

  /**
   * Take up where the address says.
   * @param {Label[] | string} labels or why there are none
   */
  start(labels) {
    const { file } = this;
    const [span, time, zoom] = [
      { start: numberParam("from"), end: numberParam("to") },
      numberParam("t"),
      numberParam("zoom"),
    ];
    this.#showLabels(labels);
    const isOwnClip = span.end == null || isSameSpan(span, file);
    const covered = server.timeline ? [this.#placeOf(span)] : isOwnClip ? [] : this.#clipsIn(span);
    this.#choose(covered.length ? covered : [file], param("label"));
    if (time == null) this.#replay();
    else this.player?.seek(time);
    if (zoom) this.timeline?.zoom(zoom);
    else this.timeline?.fit(this.panel.span);
  }

  /** @param {Hit | undefined} hit */
  setHit(hit) {
    this.panel.hit = hit;
    this.panel.draw();
  }

  /** @param {Player | string | null} player */
  #stage(player) {
    if (player instanceof Player) return player.element;
    if (player) return placeholder(player, "", tryAgain());
    if (this.file.kind === "missing")
      return placeholder(
        "This file is not on the server. Its features are, so it can be searched and labelled.",
      );
    const image = h("img", { src: `${pictureAddress(this.file)}&large=true`, alt: this.file.name });
    image.onerror = () =>
      image.replaceWith(placeholder("This picture cannot be read.", "", tryAgain()));
    return image;
  }

  #controls() {
    const { player } = this;
    const marks =
      this.timeline &&
      h(
        ".marks",
        player && [
          h(
            "button.mark",
            { title: "Mark the start here (I)", onclick: () => this.#markEdge("start") },
            "Mark start",
          ),
          h(
            "button.mark",
            { title: "Mark the end here (O)", onclick: () => this.#markEdge("end") },
            "Mark end",
          ),
        ],
        iconButton("minus", "Zoom out", () => this.#zoom(0.5), "−"),
        iconButton("plus", "Zoom in", () => this.#zoom(2), "+"),
      );
    if (!player) return h(".controls", h("span.gap"), marks);
    const toggle = iconButton("play", "Play or pause", () => this.#toggle(), "Space");
    const sound = iconButton("silent", "Sound", () => {
      player.video.muted = !player.video.muted;
      fill(sound, icon(player.video.muted ? "silent" : "sound"));
    });
    const speeds = h(
      "select.speed",
      { "aria-label": "Speed", title: "Speed (< and >)" },
      SPEEDS.map((one) => h("option", { value: `${one}`, selected: one === speed() }, `${one}×`)),
    );
    speeds.onchange = () => {
      this.#setSpeed(Number(speeds.value));
      speeds.blur();
    };
    const time = h("span.clock");
    let wasPlaying = false;
    player.video.onclick = () => this.#toggle();
    player.onchange = () => {
      if (wasPlaying !== player.isPlaying) fill(toggle, icon(player.isPlaying ? "pause" : "play"));
      wasPlaying = player.isPlaying;
      time.textContent = this.seconds
        ? `${clock(player.time)} / ${clock(this.seconds)}`
        : "A folder of frames";
      this.timeline?.showTime(player.time);
      const t = player.time.toFixed(2);
      if (param("t") !== t) noteSoon({ t });
    };
    return h(
      ".controls",
      toggle,
      iconButton("replay", "Replay the span", () => this.#replay(), "R"),
      this.timeline && sound,
      speeds,
      time,
      h("span.gap"),
      marks,
    );
  }

  #makeTimeline() {
    const timeline = new Timeline(this.seconds, {
      onseek: (time) => {
        this.player?.seek(time);
        note({});
      },
      onmark: (span) => this.#mark(span) && this.#replay(),
      onpick: (span, label) => this.#pick(span, label),
    });
    // Typing goes on after a drag, where it would otherwise turn into shortcuts.
    timeline.element.onmousedown = (event) => {
      if (this.panel.form.isTyped) event.preventDefault();
    };
    /**
     * @param {string} track
     * @param {string} title
     * @param {string[]} names
     * @param {(reply: never) => unknown} draw
     */
    const load = (track, title, names, draw) => {
      timeline.addTrack(track, title);
      get(`page/videos/${this.file.row}/${track}`, params(names), this.signal).then(
        (reply) => draw(/** @type {never} */ (reply)),
        (error) => timeline.say(track, messageOf(error)),
      );
    };
    if (hasQuestion())
      load("scores", "Score", SCORING, (points) => timeline.showScores(points, !server.timeline));
    if (model().head) {
      load(
        "events",
        "Predicted",
        ["model"],
        (/** @type {(Span & {predictions: Pair[]})[]} */ events) => {
          const blocks = events.map((event) => ({
            ...event,
            text: pairText(event.predictions[0]),
            kind: "predicted",
          }));
          timeline.showBlocks(
            "events",
            blocks,
            "Nothing here looks like the run's training clips.",
          );
        },
      );
    }
    timeline.addTrack("labels", "Labels");
    return timeline;
  }

  async loadLabels() {
    const labels = await ifCurrent(
      get(`page/videos/${this.file.row}/labels`, "", this.signal).catch(messageOf),
    );
    if (labels) this.#showLabels(labels);
  }

  /** @param {Step[]} steps */
  follow(steps) {
    const changed = steps.map(({ after }) => after).filter(({ path }) => path === this.file.path);
    const others = this.#labels.filter(({ id }) => !changed.some((label) => label.id === id));
    this.#showLabels([...others, ...changed.filter(({ version }) => version)], steps);
  }

  /** @param {Label[] | string} labels @param {Step[]} [steps] */
  #showLabels(labels, steps) {
    if (typeof labels === "string") return this.timeline?.say("labels", labels);
    this.#labels = labels.filter(({ row }) => row != null);
    const rows = new Set(labels.map(({ row }) => row));
    const bare = this.file.clips.filter(({ row }) => !rows.has(row));
    this.timeline?.showBlocks(
      "labels",
      [
        ...bare.map((clip) => ({ ...clip, text: "no label", kind: "bare" })),
        ...this.#labels.map((label) => ({
          ...label,
          label,
          text: pairText(label),
          kind: label.labelled_at ? "own" : "given",
        })),
      ],
      "None yet. Drag across the timeline to mark a span.",
    );
    this.panel.learn(this.#labels, steps);
  }

  /** @param {Span} span @returns {Place} */
  #placeOf({ start, end }) {
    return {
      row: this.file.row,
      key: this.file.key,
      start: start || (end ? 0 : null),
      end: end || null,
    };
  }

  /**
   * In a cache of clips only those have features, so a span takes the ones that it covers.
   * @param {Span} span
   */
  #clipsIn(span) {
    const [start, end] = [span.start ?? 0, span.end ?? this.seconds];
    return this.file.clips.filter((clip) => {
      const [from, to] = [clip.start ?? 0, clip.end ?? this.seconds];
      return Math.min(to, end) - Math.max(from, start) >= Math.min(to - from, end - start) / 2;
    });
  }

  /** @param {Place[]} places @param {string} [id] */
  #choose(places, id) {
    this.panel.choose(places, id);
    const { span } = this.panel;
    this.timeline?.select(span.start != null || span.end != null ? span : null);
    if (!this.player) this.timeline?.showTime(span.start ?? 0);
  }

  /** @param {Span} span @param {Label} [label] */
  #pick(span, label) {
    const place = server.timeline
      ? this.#placeOf(span)
      : this.file.clips.find((clip) => isSameSpan(clip, span));
    if (!place) return;
    note({ row: place.row, from: place.start, to: place.end });
    this.#choose([place], label?.id);
    this.#replay();
  }

  /**
   * Returns whether anything lies there.
   * @param {Span} marked
   */
  #mark(marked) {
    const last = Math.min(marked.end ?? Infinity, this.file.seconds ?? this.seconds);
    const [start, end] = [marked.start ?? 0, last].map((time) => Math.round(100 * time) / 100);
    if (end - start < SHORTEST_SECONDS) return false;
    const places = server.timeline
      ? [this.#placeOf({ start, end })]
      : this.#clipsIn({ start, end });
    if (!places.length)
      return Boolean(
        toast("No cached clip lies there. To label any span, extract with --timeline."),
      );
    note({ row: places[0].row, from: start, to: end });
    this.#choose(places);
    return true;
  }

  /** @param {"start" | "end"} edge */
  #markEdge(edge) {
    if (!this.player || !this.seconds) return;
    const { time } = this.player;
    const span = {
      start: this.panel.span.start ?? 0,
      end: this.panel.span.end ?? this.seconds,
      [edge]: time,
    };
    if (span.end - span.start < SHORTEST_SECONDS)
      Object.assign(span, edge === "start" ? { end: time + 1 } : { start: Math.max(0, time - 1) });
    this.#mark(span);
  }

  /** @param {number} factor */
  #zoom(factor) {
    this.timeline?.zoom(factor);
    note({ zoom: this.timeline?.zoomed.toFixed(2) });
  }

  /** @param {number | undefined} value */
  #setSpeed(value) {
    if (!value || !this.player) return;
    note({ speed: value === 1 ? null : value });
    $(".speed", HTMLSelectElement).value = `${value}`;
    $(".heading a", HTMLAnchorElement).href = address(LIST);
    this.player.setSpeed();
  }

  #replay() {
    const { start, end } = this.panel.span;
    this.player?.play({ start: start ?? 0, end: end ?? undefined });
  }

  #toggle() {
    if (this.player?.isPlaying) this.player.pause();
    else this.player?.play();
  }

  /** @param {string} key @param {KeyboardEvent} event @returns {Action} */
  action(key, { shiftKey }) {
    const { panel, player } = this;
    /** @param {number} sign */
    const skip = (sign) => player?.seek(player.time + sign * (shiftKey ? 0.1 : 1));
    const pair = panel.pairs[Number(key) - 1];
    if (pair) return () => save(panel.targets, pair);
    return {
      " ": () => this.#toggle(),
      r: () => this.#replay(),
      ArrowLeft: () => skip(-1),
      ArrowRight: () => skip(1),
      i: () => this.#markEdge("start"),
      o: () => this.#markEdge("end"),
      a: () => panel.accept(),
      c: () => panel.form.focus(),
      x: () => remove(panel.targets),
      m: () => go(likeAddress(panel.span)),
      "+": () => this.#zoom(2),
      "=": () => this.#zoom(2),
      "-": () => this.#zoom(0.5),
      "<": () => this.#setSpeed(SPEEDS.findLast((one) => one < speed())),
      ">": () => this.#setSpeed(SPEEDS.find((one) => one > speed())),
    }[key];
  }
}
