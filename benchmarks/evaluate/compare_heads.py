"""Compare heads over several splits of one data set, and print a table in Markdown.

Split 0 is the manifest's own. The others are made by `dhd data split`, with no video in two parts.
Each head trains once on each split, with its defaults. The same command resumes.
"""

import argparse
import json
from pathlib import Path
from statistics import mean, stdev

from click.testing import CliRunner

from dhd.cli import main as dhd

SPLITTING = "--train-share", 0.6
COLUMNS = {
    "Val AUC": ("val", "closed", "auc"),
    "Closed: seen": ("test", "closed", "seen"),
    "unseen": ("test", "closed", "unseen"),
    "HM": ("test", "closed", "hm"),
    "AUC": ("test", "closed", "auc"),
    "Open: HM": ("test", "open", "hm"),
    "AUC ": ("test", "open", "auc"),
}


def run(*arguments):
    result = CliRunner().invoke(dhd, [*map(str, arguments), "--json"], catch_exceptions=False)
    if result.exit_code:
        raise SystemExit(result.output)
    return json.loads(result.stdout)


def split_manifests(own, folder, count):
    for split in range(count):
        manifest = folder / f"split-{split}.csv" if split else own
        if not manifest.exists():
            run("data", "split", own, "-o", manifest, "--seed", split, *SPLITTING)
        yield manifest


def cell(results, split, world, metric):
    values = [result[split][world][metric]["mean"] for result in results]
    spread = f" ± {stdev(values):.1f}" if metric == "auc" and len(values) > 1 else ""
    return f"{mean(values):.1f}{spread}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path, help="for the splits and the sweeps")
    parser.add_argument("--heads", default="dhd-plus,dhd,linear,compcos,c2c")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    by_head = {}
    manifests = split_manifests(options.manifest, options.folder, options.splits)
    for split, manifest in enumerate(manifests):
        flags = "--manifest", manifest, "--head", options.heads, "--seeds", 0
        flags += tuple(word for setting in options.set for word in ("--set", setting))
        sweep = run("sweep", options.cache, "-o", options.folder / f"sweep-{split}", *flags)
        for result in sweep["results"]:
            by_head.setdefault(result["head"], []).append(result)

    print("| Head |", " | ".join(map(str.strip, COLUMNS)), "|\n|" + "---|" * (1 + len(COLUMNS)))
    val_auc = {h: mean(r["val"]["closed"]["auc"]["mean"] for r in rs) for h, rs in by_head.items()}
    for head in sorted(by_head, key=val_auc.get, reverse=True):
        print(f"| `{head}` |", " | ".join(cell(by_head[head], *c) for c in COLUMNS.values()), "|")


if __name__ == "__main__":
    main()
