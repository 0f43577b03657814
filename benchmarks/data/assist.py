"""What `dhd data label --assist` gains or loses on the narrations of EPIC_100_validation.csv.

Labels are judged, and the narrations halved, as in labels.py. That measure ignores particles, so
those that a model loses are counted apart. The gain has a 95% interval from resampling narrations,
and the p-value of an exact sign test.
"""

import argparse
import csv
import time
import zlib
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from benchmarks.data.labels import is_right
from dhd.datasets.captions.agreement import label_captions
from dhd.datasets.captions.answers import Answers
from dhd.datasets.captions.assist import propose
from dhd.datasets.captions.chat import Chat


def compare(name, texts, results, proposals, rows):
    before = {text: results[text].label for text in texts}
    after = {text: proposals[text].label if text in proposals else before[text] for text in texts}
    was, now = ({t for t in texts if is_right(labels[t], rows[t])} for labels in (before, after))
    lost = [
        text
        for text in was & now
        if "-" in rows[text]["verb"]
        and before[text][0] == rows[text]["verb"].replace("-", " ") != after[text][0]
    ]
    mended, spoilt = len(now - was), len(was - now)
    gains = [100 * ((text in now) - (text in was)) for text in texts]
    resampled = np.random.default_rng(0).choice(gains, (10_000, len(gains))).mean(axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    p = binomtest(mended, mended + spoilt).pvalue if mended + spoilt else 1
    print(
        f"  {len(texts):,} {name}: {len(proposals.keys() & texts)} proposals, right {len(was):,} "
        f"-> {len(now):,} ({mended} mended, {spoilt} spoilt), {np.mean(gains):+.1f} points "
        f"({low:+.1f} to {high:+.1f}, p = {p:.2g}), {len(lost)} particles lost"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=argparse.FileType(encoding="utf-8"))
    parser.add_argument("models", nargs="+")
    parser.add_argument("--url", default="http://localhost:8000/v1", help="as --assist-url")
    parser.add_argument("--development", action="store_true", help="not the held-out half")
    parser.add_argument("--answers", type=Path, default=Path("epic.answers.jsonl"))
    arguments = parser.parse_args()
    rows = {}
    for row in csv.DictReader(arguments.annotations):
        rows.setdefault(row["narration"], row)
    results = label_captions(list(rows))
    texts = [text for text in rows if zlib.crc32(text.encode()) % 2 != arguments.development]
    for model in arguments.models:
        start = time.monotonic()
        answers = Answers(Chat(model, arguments.url), arguments.answers)
        proposals, dropped = propose(results, texts, answers)
        print(
            f"{model}: {answers.asked} asked in {time.monotonic() - start:.0f} s, "
            f"{answers.cached} cached, {dropped} dropped"
        )
        for name, agreed in (("disputed", False), ("agreed", True)):
            compare(
                name, [t for t in texts if results[t].agreed == agreed], results, proposals, rows
            )
        print("  Respelt:", dict(s for p in proposals.values() for s in p.spellings), flush=True)


if __name__ == "__main__":
    main()
