// Comparing spans and pairs.

const SAME = 0.9999;
const NEARLY_SAME = 0.5; // as moments are judged
export const SHORTEST_SECONDS = 0.05;

/**
 * Intersection over union. An open end matches only its like.
 * @param {Span} a @param {Span} b
 */
export function overlap(a, b) {
  const starts = [a.start ?? 0, b.start ?? 0];
  if (a.end == null || b.end == null) return Number(a.end === b.end && starts[0] === starts[1]);
  const shared = Math.min(a.end, b.end) - Math.max(...starts);
  return Math.max(0, shared) / (Math.max(a.end, b.end) - Math.min(...starts));
}

/** @param {Span} a @param {Span} b */
export const isSameSpan = (a, b) => overlap(a, b) > SAME;

/**
 * Whether `b` could be `a` with one end moved, or with both moved a little.
 * @param {Span} a @param {Span} b
 */
export function isAdjusted(a, b) {
  const shifts = [(a.start ?? 0) - (b.start ?? 0), (a.end ?? 0) - (b.end ?? 0)];
  const sharesAnEnd = shifts.some((shift) => Math.abs(shift) < SHORTEST_SECONDS);
  return overlap(a, b) >= NEARLY_SAME || (overlap(a, b) > 0 && sharesAnEnd);
}

/** @param {string} word */
const plain = (word) => word.trim().toLowerCase().replace(/\s+/g, " ");

/** @param {Pair | null | undefined} a @param {Pair | null | undefined} b */
export function isSamePair(a, b) {
  return Boolean(
    a && b && plain(a.condition) === plain(b.condition) && plain(a.object) === plain(b.object),
  );
}
