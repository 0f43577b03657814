"""The tables of docs/datasets/ut-zappos.md: every head, and DHD's ablations, on each split.

python -m benchmarks.evaluate.ut_zappos MANIFEST FOLDER [--photos ROOT] [--features RESNET18.npy]

MANIFEST has path, condition, object, and a column for each split whose name starts with "split".
The same command resumes.
"""

import argparse
import csv
import math
import re
from functools import cache
from pathlib import Path
from statistics import mean

from benchmarks.evaluate.compare_heads import run

OBJECTS = {
    "Boots.Ankle": "ankle boots",
    "Boots.Knee.High": "knee-high boots",
    "Boots.Mid-Calf": "mid-calf boots",
    "Shoes.Sneakers.and.Athletic.Shoes": "sneakers",
}
ENCODERS = {
    "resnet": ("--encoder", "timm:resnet18.tv_in1k", "--resize", "squash"),
    "resnet-grid": ("--resize", "squash", "--grid", 2),
    "default": (),
}
HEADS = "dhd-plus", "dhd", "compcos", "c2c", "canet", "cge", "tmn", "linear"
ABLATIONS = (
    "",
    "branches=condition-first",
    "branches=object-first",
    "branches=no-context",
    "delta=0",
    "pair_weight=0 condition_mlp=false",
    "eps_condition=0.1 eps_object=0.1",
)
ABLATED = "resnet dhd epochs=8"  # shorter than the default, since there are 21 runs
ROWS = [
    *(f"resnet {head}" for head in HEADS),
    "resnet-grid oadis",
    "resnet-grid ade",
    "default dhd-plus",
    *(f"{ABLATED} {change}".strip() for change in ABLATIONS),
]


def readable(label):
    return OBJECTS.get(label, label.removeprefix("Shoes.").replace(".", " ").lower())


def write_splits(manifest, photos, folder):
    """A manifest for each split, whose column `product` says whether train shows that product."""
    with manifest.open(newline="") as file:
        rows = list(csv.DictReader(file))
    products = [Path(row["path"]).name.partition(".")[0] for row in rows]  # PRODUCT.COLOUR.jpg
    for column in (name for name in rows[0] if name.startswith("split")):
        trained = {p for p, row in zip(products, rows, strict=True) if row[column] == "train"}
        with (path := folder / f"{column}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["path", "condition", "object", "split", "product"])
            for product, row in zip(products, rows, strict=True):
                words = readable(row["condition"]), readable(row["object"])
                known = "known" if product in trained else "new"
                table.writerow([photos / row["path"], *words, row[column], known])
        yield path


def with_interval(results):
    """The mean AUC over splits, with half the width of its 95% interval."""
    halves = ((high - low) / 2 for low, high in (result["ci"]["auc"] for result in results))
    return f"{mean(r['auc'] for r in results):.1f} ± {math.hypot(*halves) / len(results):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=Path, help="where the paths start, if not at the manifest")
    parser.add_argument("--features", type=Path, help="ResNet-18's, in the manifest's order")
    parser.add_argument("--grid-encoder", default="timm:resnet18.tv_in1k")
    parser.add_argument("--rows", default=".*", help="a pattern for the rows' whole names")
    options = parser.parse_args()
    folder, photos = options.folder, (options.photos or options.manifest.parent).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    splits = list(write_splits(options.manifest, photos, folder))

    @cache
    def features(name):
        if name != "resnet" or not options.features:
            own = ("--encoder", options.grid_encoder) if name == "resnet-grid" else ()
            run("extract", splits[0], "-o", folder / name, *ENCODERS[name], *own)
        elif not (folder / name).exists():
            run("cache", "import", splits[0], options.features, "-o", folder / name)
        return folder / name

    @cache
    def trained(row, split):
        encoder, head, *settings = row.split()
        output = folder / "runs" / row.replace(" ", "_") / split.stem
        flags = "--manifest", split, "--head", head, *(f"--set={text}" for text in settings)
        return run("train", features(encoder), "-o", output, *flags)

    print("| Row | Val AUC | Seen | Unseen | HM | AUC | By split | Open AUC | New products", end="")
    print(" | Change | Train s |\n" + "|---" * 11 + "|")
    for row in filter(re.compile(options.rows).fullmatch, ROWS):
        runs = [trained(row, split) for split in splits]
        closed = [run("eval", r["run"], "--ci", "--by", "product") for r in runs]
        changes = [
            run("compare", r["run"], trained(ABLATED, split)["run"])["difference"]
            for r, split in zip(runs, splits, strict=True)
            if row.startswith(f"{ABLATED} ")
        ]
        cells = [
            f"{mean(r['validation']['closed']['auc'] for r in runs):.1f}",
            *(f"{mean(r[key] for r in closed):.1f}" for key in ("seen", "unseen", "hm")),
            with_interval(closed),
            " / ".join(f"{r['auc']:.1f}" for r in closed),
            with_interval([run("eval", r["run"], "--ci", "--world", "open") for r in runs]),
            f"{mean(r['by']['new']['auc'] for r in closed):.1f}",
            with_interval(changes) if changes else "",
            f"{mean(r['train_seconds'] for r in runs):.0f}",
        ]
        print(f"| {row} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
