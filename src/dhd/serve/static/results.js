// The hits of the address's search. The grid and the video's Next share them.

import { get } from "./server.js";
import { numberParam, params, SEARCH, source } from "./state.js";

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

  get isCutShort() {
    return this.found?.total == null && this.hits.length >= MOST_AT_ONCE;
  }

  /**
   * It abandons any earlier call, also for another search.
   * @param {number} count
   */
  async load(count) {
    loading.abort();
    loading = new AbortController();
    const { signal } = loading;
    while (this.hasMore && this.hits.length < count) {
      const skip = this.found?.total == null ? 0 : this.hits.length;
      const top = Math.min(count - skip, MOST_AT_ONCE);
      /** @type {Found} */
      const found = await get("page/results", `${this.#query}&top=${top}&skip=${skip}`, signal);
      signal.throwIfAborted();
      // Approximate search may order a longer list otherwise, and the hits on show should stay put.
      const old = new Set(this.hits.map(nameOf));
      const added = found.hits.filter((hit) => !old.has(nameOf(hit)));
      this.hits.push(...added);
      this.found = found;
      const isAll = found.hits.length < top || this.hits.length === found.total;
      this.hasMore = added.length > 0 && !isAll && !this.isCutShort;
    }
  }
}

/** @param {Hit} hit */
const nameOf = ({ row, start }) => `${row} ${start}`;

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
