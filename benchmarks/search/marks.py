"""What marks gain over reading down the list, how true the probabilities are, and `--all`.

    python -m benchmarks.search.marks TIMELINE MANIFEST [--pairs val|test|all]

The manifest's segments are the truth. A hit is right if it shares half of its length, or of a
segment's, with one of the query's pair.
"""

import argparse
from collections import defaultdict

import numpy as np

import dhd
from benchmarks.shared.events import Events
from dhd.search.request import SearchRequest

ROUND, ROUNDS, CALIBRATED_AT = 10, 10, 40
LEAST = SearchRequest.min_probability, 0.5
ABSENT = (
    *("someone rides a horse", "a person swimming in a pool", "a dog catching a frisbee"),
    *("someone plays the violin", "a person skiing down a mountain", "an airplane takes off"),
    *("a person milking a cow", "someone welds a pipe", "a person climbing a tree"),
    *("a man juggling torches", "a person changing a car tire", "a crowd in a stadium"),
    *("someone mows the lawn", "a person rowing a boat", "a surgeon operating"),
    *("a child building a snowman", "a person playing tennis", "someone paints a fence"),
    *("a fish in an aquarium", "a person riding an escalator"),
)


def calibration_error(chances, is_right):
    """Over ten bins of equal width."""
    bins = (10 * np.array(chances)).astype(int)
    return np.abs(np.bincount(bins, np.subtract(chances, is_right))).sum() / len(bins)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timeline")
    parser.add_argument("manifest")
    parser.add_argument("--pairs", choices=("val", "test", "all"), default="test")
    options = parser.parse_args()
    events = Events(options.timeline, options.manifest)
    search, pairs = dhd.Searcher(events.cache, device="cpu").search, events.common(options.pairs)
    found, judged, listed, left = ([], defaultdict(list), defaultdict(list), defaultdict(list))
    for pair in pairs:
        text, seen = events.sentence[pair], []
        for done in range(0, ROUND * ROUNDS + 1, ROUND):
            marks = events.marks(pair, seen)
            hits = search(text, marks=marks, top=100 if done % CALIBRATED_AT == 0 else ROUND)
            if done in (0, CALIBRATED_AT):
                judged[done].append([(h.probability, bool(events.shown(pair, h))) for h in hits])
                left[done].append(
                    hits.expected / max(1, events.count(pair) - events.found(pair, seen))
                )
                plain = hits if not done else plain  # noqa: F821
            for least in LEAST if done in (0, CALIBRATED_AT, ROUND * ROUNDS) else ():
                spans = search(text, marks=marks, all=True, min_probability=least)
                new = [hit for hit in spans if hit.probability < 1]
                right = sum(bool(events.shown(pair, hit)) for hit in new)
                listed[least, done].append(
                    (len(new), right, events.found(pair, spans), events.count(pair))
                )
            seen += hits[: min(ROUND, ROUND * ROUNDS - done)]
        found.append((events.found(pair, plain), events.found(pair, seen)))

    before, after = np.mean(found, 0)
    print(f"{len(pairs)} pairs. Distinct events in {ROUND * ROUNDS} judgements:")
    print(f"  reading down {before:.1f}, with marks {after:.1f}: {after / before - 1:+.0%}")
    for done, lists in judged.items():
        pooled = calibration_error(*zip(*np.concatenate(lists), strict=True))
        each = np.mean([calibration_error(*zip(*hits, strict=True)) for hits in lists])
        low, middle, high = np.percentile(left[done], [25, 50, 75])
        print(
            f"After {done} marks, the next 100 hits' calibration error is {pooled:.3f} ({each:.3f} "
            "for a single query). Expected over true events left: "
            f"{middle:.2f} ({low:.2f} to {high:.2f})"
        )
    for (least, done), counts in sorted(listed.items()):
        spans, right, distinct, total = np.sum(counts, 0)
        print(
            f"--all at {least} after {done} marks: {spans / len(pairs):.1f} unmarked spans a "
            f"query, precision {right / max(spans, 1):.0%}; "
            f"recall with the right marks {distinct / total:.0%}"
        )
    for least in LEAST:
        counts = [len(search(text, all=True, min_probability=least)) for text in ABSENT]
        print(
            f"{len(ABSENT)} absent things give {sum(counts)} spans at {least}, "
            f"at most {max(counts)} each"
        )


if __name__ == "__main__":
    main()
