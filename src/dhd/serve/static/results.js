// The hits of the address's search. The grid and the video's Next share them.

import { get } from "./server.js";
import { overlap } from "./spans.js";
import { note, numberParam, param, params, SCORING, SEARCH, server, source } from "./state.js";

export const PAGE = 24;
const MOST_AT_ONCE = 1000; // also the most that a search gives; browsing has no end
const SEARCHES_KEPT = 8;

/** @type {Map<string, Results>} */
const kept = new Map();
let loading = new AbortController();

export class Results {
  /** @type {Hit[]} */
  hits = [];
  /** @type {Found | null} The last reply. */
  found = null;
  /** @type {Pair | null} The label typed last, which serves where none is suggested. */
  typed = null;
  hasMore = true;
  source = source();
  #query = params(SEARCH);
  /** The part of it that marks belong to. */
  question = `${params(SCORING)}`;

  get isCutShort() {
    return this.found?.total == null && this.hits.length >= MOST_AT_ONCE;
  }

  /**
   * It abandons any earlier call, also for another search.
   * @param {number} count
   */
  async load(count) {
    const signal = abandonOthers();
    while (this.hasMore && this.hits.length < count) {
      const isListing = this.found?.total != null;
      // A list of marks loses those that were changed.
      const skip = isListing ? this.hits.filter((hit) => !this.#hasLeft(hit)).length : 0;
      const top = Math.min(count - skip, MOST_AT_ONCE);
      const found = await this.#fetch(top, skip, signal);
      // Approximate search may order a longer list otherwise, and the hits on show should stay put.
      const added = apartFrom(this.hits, found.hits);
      this.hits.push(...added);
      const isAll = found.hits.length < top || skip + top === found.total;
      this.hasMore = added.length > 0 && !isAll && !this.isCutShort;
    }
  }

  /** @param {Hit} hit */
  #hasLeft({ relevant }) {
    return this.#query.has("marked") && relevant !== (this.#query.get("marked") === "right");
  }

  /**
   * Rank again after a mark. Hits that the user has judged, chosen or reached keep their places.
   * @param {number} count @param {(index: number) => boolean} isReached asked when the reply is in
   */
  async rerank(count, isReached) {
    const top = Math.min(Math.max(count, this.hits.length), MOST_AT_ONCE);
    const found = await this.#fetch(top, 0, abandonOthers());
    if (found.total != null) return;
    const held = this.hits.map((hit, i) =>
      hit.relevant != null || isChosen(hit) || isReached(i) ? hit : null,
    );
    const kept = held.flatMap((hit) => hit ?? []);
    for (const hit of kept) {
      const { score, probability } = found.hits.find((other) => showsAgain(hit, other)) ?? hit;
      Object.assign(hit, { score, probability });
    }
    const others = apartFrom(kept, found.hits);
    this.hits = [...held.flatMap((hit) => hit ?? others.shift() ?? []), ...others];
    this.hasMore = found.hits.length === top && !this.isCutShort;
  }

  /** @param {number} top @param {number} skip @param {AbortSignal} signal */
  async #fetch(top, skip, signal) {
    /** @type {Found} */
    const found = await get("page/results", `${this.#query}&top=${top}&skip=${skip}`, signal);
    signal.throwIfAborted();
    this.found = found;
    return found;
  }
}

function abandonOthers() {
  loading.abort();
  loading = new AbortController();
  return loading.signal;
}

/**
 * The new hits that show none of the old ones again.
 * @param {Hit[]} old @param {Hit[]} hits
 */
function apartFrom(old, hits) {
  const byRow = Map.groupBy(old, ({ row }) => row);
  return hits.filter((hit) => !byRow.get(hit.row)?.some((other) => showsAgain(hit, other)));
}

/** @param {Hit} a @param {Hit} b */
const showsAgain = (a, b) => a.row === b.row && (!server.timeline || overlap(a, b) > 0);

/** @param {Place} hit */
export const nameOf = ({ row, start, end }) =>
  server.timeline ? `${row}_${start}_${end}` : `${row}`;

const chosenNames = () => param("chosen").split(" ").filter(Boolean);

/** @param {Place} hit */
export const isChosen = (hit) => chosenNames().includes(nameOf(hit));

/** @param {Place} hit */
export function toggleChosen(hit) {
  const others = chosenNames().filter((name) => name !== nameOf(hit));
  note({ chosen: (isChosen(hit) ? others : [...others, nameOf(hit)]).join(" ") });
}

/**
 * Any other list may be ranked by those marks too, so it is fetched again when it is shown.
 * @param {string} question @param {Mark} mark
 */
export function noteMark(question, mark) {
  const here = resultsHere();
  for (const [query, results] of kept) if (results !== here) kept.delete(query);
  const hit = here.question === question && here.hits.find((one) => nameOf(one) === nameOf(mark));
  if (hit) hit.relevant = mark.relevant;
}

/** How many hits the address asks for. */
export const wantedCount = () =>
  Math.ceil(Math.max(numberParam("top") || PAGE, numberParam("hit") ?? 0));

export function resultsHere() {
  const query = `${params(SEARCH)}`;
  const results = kept.get(query) ?? new Results();
  kept.delete(query);
  kept.set(query, results);
  for (const old of [...kept.keys()].slice(0, -SEARCHES_KEPT)) kept.delete(old);
  return results;
}

export const forgetResults = () => kept.clear();
