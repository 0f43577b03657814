"""Score the labeller on the distinct narrations of EPIC-KITCHENS-100's EPIC_100_validation.csv.

A label is right when its verb (before any particle) and head noun are EPIC's. The rules were
written while looking at the half whose CRC-32 is even; the other half is held out.
"""

import argparse
import csv
import zlib

from dhd.datasets.captions.agreement import label_captions
from dhd.datasets.captions.lexicon import noun_lemma, verb_lemma


def is_right(label, row):
    verb, noun = row["verb"].split("-")[0], row["noun"].split(":")[0]
    found = (label[0].partition(" ")[0], label[1].rpartition(" ")[2])
    return found == (verb_lemma(verb), noun_lemma(noun))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=argparse.FileType(encoding="utf-8"))
    rows = {}
    for row in csv.DictReader(parser.parse_args().annotations):
        rows.setdefault(row["narration"], row)
    results = label_captions(list(rows))
    for name, halves in (("development", {0}), ("held out", {1}), ("all", {0, 1})):
        texts = [text for text in rows if zlib.crc32(text.encode()) % 2 in halves]
        agreed = {text for text in texts if results[text].agreed}
        right = {text for text in texts if is_right(results[text].label, rows[text])}
        print(
            f"{name:12} {len(texts):5,} narrations: right {len(right) / len(texts):.1%}, agreed "
            f"{len(agreed) / len(texts):.1%}, "
            f"right where agreed {len(right & agreed) / len(agreed):.1%}"
        )
    print("Corrections:", dict(fix for result in results.values() for fix in result.corrections))


if __name__ == "__main__":
    main()
