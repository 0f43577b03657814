// The search view's grid of hits. Only the user replaces it: the poll renews labels alone.

import { Card, stopPlaying } from "./card.js";
import { $, counted, fill, h, notice, toast } from "./dom.js";
import { bar, showBar } from "./marks.js";
import { reading, showAbilities, showQuery } from "./query.js";
import { forgetResults, nameOf, PAGE, resultsHere, wantedCount } from "./results.js";
import { allSaved, ifCurrent, mark } from "./saves.js";
import { messageOf, post } from "./server.js";
import {
  address,
  go,
  hasQuestion,
  note,
  noteSoon,
  numberParam,
  on,
  param,
  restoreScroll,
  SEARCH,
  server,
  source,
} from "./state.js";

const MOST_SPANS_AT_ONCE = 1000;
const HITS_AHEAD = 12;

/** @type {Card[]} */
let cards = [];
/** @type {import("./results.js").Results | null} */
let shown = null;
/** @type {Pair | undefined} */
let exampleLabel;
let turns = 0;

/** @type {import("./card.js").Grid} */
const grid = {
  suggestion: (hit) => exampleLabel ?? hit.suggestion ?? shown?.typed ?? null,
  remember(pair) {
    if (shown) shown.typed = pair;
    for (const card of cards) card.draw();
  },
  async mark(card, relevant) {
    const marking = mark(resultsHere().question, card.hit, relevant);
    card.draw();
    await marking;
    card.draw();
  },
  onchoose: () => showBar(cards.map(({ hit }) => hit)),
};

$("#hits").before(bar);

on("marked", () => {
  if ($("#search").hidden) return;
  const reached = () => (focusedCard()?.rank ?? 0) - 1;
  const count = reached() + 1 + HITS_AHEAD;
  if (count > wantedCount()) note({ top: count });
  load(() => resultsHere().rerank(wantedCount(), (i) => i <= reached() || cards[i]?.isInUse));
});

on("saved", (steps) => {
  for (const card of cards) {
    card.target.follow(steps);
    card.draw();
  }
});

on("server", () => {
  if (!server) return;
  showAbilities();
  $("#outdated").hidden = !shown || shown.source === source();
});

$("#search-again").onclick = () => go(address([...SEARCH, "speed"]));

export async function show() {
  const asked = ["text", "condition", "object"].map(param).join(" ").trim();
  document.title = `${asked || server.name} · dhd`;
  showQuery();
  if (resultsHere().source !== source()) forgetResults();
  $("#outdated").hidden = true;
  if (shown !== resultsHere()) {
    stopPlaying();
    [shown, cards, exampleLabel] = [resultsHere(), [], undefined];
    bar.hidden = true;
    fill(
      $("#reading"),
      h("span.quiet", hasQuestion() ? "Searching…" : "Loading…"),
      hasQuestion() &&
        h("span.quiet.late", "The first search for a new word loads the text encoder."),
    );
    fill(
      $("#hits"),
      Array.from({ length: 8 }, () => h(".card.skeleton", h(".thumbnail.pulse"), h(".body"))),
    );
  }
  if (!(await load())) return;
  const card = cards[(numberParam("hit") ?? 0) - 1];
  if (!restoreScroll()) card?.element.scrollIntoView({ block: "center" });
  if (!document.activeElement?.matches("#search :is(input, select)"))
    card?.element.focus({ preventScroll: true });
}

export function hide() {
  turns++;
  stopPlaying();
}

/**
 * Show as many cards as the address asks for. Returns whether the view is still this one.
 * @param {() => Promise<unknown>} [first]
 */
async function load(first) {
  const [results, turn] = [resultsHere(), ++turns];
  fill($("#after-hits"));
  $("#hits").ariaBusy = "true";
  try {
    await (first ? first() : results.load(wantedCount()));
    const hits = results.hits.slice(0, Math.max(wantedCount(), cards.length));
    // At once, or a key could reach a card that is about to be replaced.
    if (first && turn === turns) showCards(hits);
    await allSaved();
    // If that fails, the banner says why.
    const labels = await labelsOf(hits, results.found?.example).catch(() => null);
    if (turn !== turns) return false;
    if (!cards.length && results.found) {
      fill($("#hits"));
      fill($("#reading"), reading(results.found));
    }
    showCards(hits);
    learn(labels ?? { ofHits: [] });
    showEnd();
  } catch (error) {
    if (turn !== turns) return false;
    showFailure(messageOf(error));
  }
  $("#hits").ariaBusy = "false";
  return true;
}

/**
 * Cards that stay are not moved, which would take their focus and their video.
 * @param {Hit[]} hits
 */
function showCards(hits) {
  const old = new Map(cards.map((card) => [nameOf(card.hit), card]));
  const before = cards;
  cards = hits.map((hit, i) =>
    Object.assign(old.get(nameOf(hit)) ?? new Card(hit, i + 1, grid), { hit, rank: i + 1 }),
  );
  for (const [i, card] of before.entries()) if (cards[i] !== card) card.element.remove();
  for (const [i, card] of cards.entries()) {
    if (i === 0 && !card.element.isConnected) $("#hits").prepend(card.element);
    else if (!card.element.isConnected) cards[i - 1].element.after(card.element);
    card.draw();
  }
  showBar(hits);
}

const hasMore = () => Boolean(shown && (shown.hasMore || shown.hits.length > cards.length));

function more() {
  note({ top: cards.length + Math.max(2 * PAGE, Math.floor(cards.length / 2)) });
  return load();
}

function showEnd() {
  fill(
    $("#after-hits"),
    !cards.length && notice("Nothing was found", "Try other words, or fewer filters."),
    hasMore()
      ? h("button", { onclick: more }, "Show more")
      : shown?.isCutShort &&
          h(
            "p.quiet",
            `These are the best ${counted(cards.length, "hit")}. A filter narrows them.`,
          ),
  );
}

/** @param {string} text */
function showFailure(text) {
  if (!cards.length) for (const part of ["#reading", "#hits"]) fill($(part));
  const message = notice(
    "That search did not work",
    text,
    h("button", { onclick: () => load() }, "Try again"),
    h("a", { href: "./" }, "Show all footage"),
  );
  fill($("#after-hits"), Object.assign(message, { role: "alert" }));
}

/** @param {Place[]} hits @param {Place | undefined} example */
async function labelsOf(hits, example) {
  const spans = [...hits, ...(example ? [example] : [])].map(({ row, key, start, end }) => ({
    row,
    key,
    start,
    end,
  }));
  /** @type {Label[][]} */
  const ofHits = [];
  for (let first = 0; first < spans.length; first += MOST_SPANS_AT_ONCE) {
    ofHits.push(
      ...(await post("page/labels/of", { spans: spans.slice(first, first + MOST_SPANS_AT_ONCE) })),
    );
  }
  return { ofExample: example && ofHits.pop()?.[0], ofHits };
}

/** @param {{ofHits: Label[][], ofExample?: Label}} labels */
function learn({ ofHits, ofExample }) {
  exampleLabel = ofExample;
  for (const [i, card] of cards.entries()) {
    if (ofHits[i]) card.learn(ofHits[i]);
    else card.draw();
  }
}

export async function refreshLabels() {
  const [asked, hits] = [cards, cards.map(({ hit }) => hit)];
  const labels = await ifCurrent(labelsOf(hits, shown?.found?.example)).catch(() => null);
  if (labels && asked === cards) learn(labels);
}

const focusedCard = () => cards.find((card) => card.element.contains(document.activeElement));

/** @param {number} step */
async function move(step) {
  const from = focusedCard();
  const index = from ? cards.indexOf(from) + step : 0;
  if (index >= cards.length && hasMore() && $("#hits").ariaBusy === "false") await more();
  const next = from === focusedCard() ? cards[index] : null;
  if (!next) return;
  next.element.focus({ preventScroll: true });
  next.element.scrollIntoView({ block: "nearest" });
  noteSoon({ hit: next.rank });
  next.play();
}

/** @param {Card} card @param {boolean} relevant */
function judge(card, relevant) {
  if (!hasQuestion()) return toast("Marks belong to a query. Search for something first.");
  grid.mark(card, relevant);
  move(1);
}

/** @param {string} key @returns {Action} */
export function action(key) {
  const across = getComputedStyle($("#hits")).gridTemplateColumns.split(" ").length;
  const step = { ArrowRight: 1, j: 1, ArrowLeft: -1, k: -1, ArrowDown: across, ArrowUp: -across }[
    key
  ];
  if (step) return () => move(step);
  const card = focusedCard();
  return (
    card &&
    {
      a() {
        const goesOn = card.suggestion;
        card.accept();
        if (goesOn) move(1);
      },
      y: () => judge(card, true),
      n: () => judge(card, false),
      s: () => card.choose(),
      c: () => card.correct(),
      x: () => card.remove(),
      m: () => card.similar(),
      " ": () => card.toggle(),
      Enter: () => card.open(),
    }[key]
  );
}
