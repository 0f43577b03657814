"""Time `dhd data split` and `dhd data label` at C-EgoExo's size and at a tenth of it.

Each time is that of the whole command, start-up included. Splitting is set against copying the
table with the csv module, and labelling against spaCy's stock pipeline on the same captions.
"""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VERBS = "picks up,puts down,opens,closes,rinses,wipes,lifts,turns,adjusts,holds,drops,shakes,tilts"
KINDS = "kitchen,metal,small,glass,paper,red,brake,water,wooden,oil,plastic,spare,coffee,salad"
NOUNS = "bowl,lever,towel,bottle,lid,knife,board,jar,pump,wheel,box,spoon,tray,cable,pan,brush,bag"
PLACES = "on the table,near the sink,beside the stove,over the bench,by the window,in the corner"
HANDS = "with his left hand,with her right hand,with both hands"

COPY = (
    "import csv,sys; rows=list(csv.reader(open(sys.argv[1])))\n"
    "csv.writer(open(sys.argv[2],'w')).writerows(rows)"
)
PLAIN_SPACY = (
    "import csv,spacy,sys; texts=[row[0] for row in csv.reader(open(sys.argv[1]))]\n"
    "for _ in spacy.load('en_core_web_sm').pipe(texts): pass"
)


def clips(count, generator):
    """Long-tailed labels over C-EgoExo's numbers of words and pairs; 39% of clips are ego."""
    pairs = [(f"verb{i % 575}", f"noun{generator.randrange(1042)}") for i in range(10_112)]
    labels = generator.choices(pairs, [1 / (rank + 5) for rank in range(len(pairs))], k=count)
    rows = [("path", "start", "end", "condition", "object", "view", "event", "take")]
    for event, pair in enumerate(labels):
        take, start = event // 50, event % 50 * 3
        for view in ("exo", "ego")[: 1 + (generator.random() < 0.64)]:
            rows.append((f"takes/{take}/{view}.mp4", start, start + 4, *pair, view, event, take))
    return rows[: count + 1]


def captions(count, generator):
    """Distinct sentences of about 12 words, one in 50 with a typing slip."""
    texts = {}
    while len(texts) < count:
        verb, kind, noun, place, hand = (
            generator.choice(words.split(",")) for words in (VERBS, KINDS, NOUNS, PLACES, HANDS)
        )
        if generator.random() < 0.02:
            noun = noun[:2] + generator.choice("abcdefghijklmnopqrstuvwxyz") + noun[2:]
        texts[f"C {verb} the {kind} {noun} {place} {hand}."] = None
    return [("text",), *zip(texts)]


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=387_000, help="a tenth as many captions")
    size = parser.parse_args().rows
    jobs = [
        (["split"], clips, size, COPY),
        (["split", "--paper"], clips, size, COPY),
        (["label"], captions, size // 10, PLAIN_SPACY),
    ]
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.csv"), Path(folder, "out.csv")
        for command, make, most, baseline in jobs:
            for count in (most // 10, most):
                with source.open("w", newline="") as file:
                    csv.writer(file).writerows(make(count, random.Random(0)))
                ours = seconds("-m", "dhd", "data", *command, source, "-o", output)
                plain = seconds("-c", baseline, source, output)
                print(
                    f"{' '.join(command):22} {count:8,} rows {ours:6.1f} s   "
                    f"baseline {plain:6.1f} s   ratio {ours / plain:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
