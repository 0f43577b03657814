"""The commands behind the README's figures, and the real data that each needs."""

import shlex
from dataclasses import dataclass

HEADS = "--heads dhd-plus,dhd,compcos"
CLIP_TEXT = "--fps 1 --text-encoder hf:microsoft/xclip-base-patch32 --aligned"
CHARADES_FILES = "charades-clip/manifest.csv", "charades-clip/takes.npz"
IMPORT_CHARADES = (
    "dhd cache import {data}/charades-clip/manifest.csv {data}/charades-clip/takes.npz "
    f"-o {{work}}/charades --frames 8 {CLIP_TEXT}"
)
TIMELINE_FILES = "charades-clip/takes.csv", "charades-clip/takes.npz"
IMPORT_TIMELINE = (
    "dhd cache import {data}/charades-clip/takes.csv {data}/charades-clip/takes.npz "
    f"-o {{work}}/charades-timeline --timeline {CLIP_TEXT}"
)


@dataclass
class Figure:
    what: str
    commands: list[str]
    """What follows `python -m`. The last measures, and the others make its input."""
    needs: tuple[str, ...] = ()
    """Paths in the data folder."""
    small: str = ""
    """Flags that make the last command a quick trial."""

    def arguments(self, work, data, small):
        *setup, last = self.commands
        for command in (*setup, f"{last} {self.small}" if small else last):
            yield [word.format(work=work, data=data) for word in shlex.split(command)]


FIGURES = {
    "ut-zappos": Figure(
        "Heads on UT-Zappos, with ResNet-18",
        [
            "benchmarks.evaluate.ut_zappos {data}/ut-zappos/manifest.csv {work}/ut-zappos "
            "--features {data}/ut-zappos/resnet18.npy --rows 'resnet (dhd-plus|dhd|compcos)'"
        ],
        needs=("ut-zappos/manifest.csv", "ut-zappos/resnet18.npy"),
    ),
    "ut-zappos-siglip": Figure(
        "dhd-plus on UT-Zappos, with SigLIP 2",
        [
            "benchmarks.evaluate.ut_zappos {data}/ut-zappos/manifest.csv {work}/ut-zappos-siglip "
            "--photos {data}/ut-zappos/photos --rows 'default dhd-plus'"
        ],
        needs=("ut-zappos/manifest.csv", "ut-zappos/photos"),
    ),
    "egtea": Figure(
        "Heads on EGTEA",
        [
            "dhd extract {data}/egtea-frames/manifest.csv -o {work}/egtea",
            "benchmarks.evaluate.compare_heads {work}/egtea {data}/egtea-frames/manifest.csv "
            f"{{work}}/egtea-heads {HEADS} --splits 5",
        ],
        needs=("egtea-frames/manifest.csv",),
        small="--splits 1 --set epochs=1",
    ),
    "captaincook": Figure(
        "Heads on CaptainCook4D",
        [
            "dhd cache import {data}/captaincook-egovlp/manifest.csv "
            "{data}/captaincook-egovlp/features.npy -o {work}/captaincook",
            "benchmarks.evaluate.compare_heads {work}/captaincook "
            f"{{data}}/captaincook-egovlp/manifest.csv {{work}}/captaincook-heads {HEADS}",
        ],
        needs=("captaincook-egovlp/manifest.csv", "captaincook-egovlp/features.npy"),
        small="--splits 1 --set epochs=1",
    ),
    "charades": Figure(
        "Heads on Charades",
        [
            IMPORT_CHARADES,
            "benchmarks.evaluate.compare_heads {work}/charades {data}/charades-clip/manifest.csv "
            f"{{work}}/charades-heads {HEADS}",
        ],
        needs=CHARADES_FILES,
        small="--splits 1 --set epochs=1",
    ),
    "new-words": Figure(
        "Search for words that training never saw, on Charades",
        [
            IMPORT_CHARADES,
            "benchmarks.search.quality {work}/charades {work}/new-words "
            "{data}/charades-clip/manifest.csv --labels",
        ],
        needs=CHARADES_FILES,
    ),
    "moments": Figure(
        "Moments found with no labels, on Charades-STA",
        [
            IMPORT_TIMELINE,
            "benchmarks.search.moments {work}/charades-timeline {data}/charades-clip/moments.csv",
        ],
        needs=(*TIMELINE_FILES, "charades-clip/moments.csv"),
    ),
    "marks": Figure(
        "What marks gain, on Charades",
        [
            IMPORT_TIMELINE,
            "benchmarks.search.marks {work}/charades-timeline {data}/charades-clip/manifest.csv",
        ],
        needs=(*TIMELINE_FILES, "charades-clip/manifest.csv"),
    ),
    "extraction": Figure(
        "Extracting 720p footage, and a first search",
        ["benchmarks.extract.timeline_speed {data}/moving.mp4 {work}/extraction"],
        needs=("moving.mp4",),
    ),
    "open-world": Figure(
        "Open-world evaluation at C-EgoExo's scale, on synthetic features and with the prior",
        ["benchmarks.evaluate.open_world {work}/clips {work}/run"],
        small="--scale 0.01 --steps 30",
    ),
    "clip-search": Figure(
        "Searching 387,000 synthetic clips",
        ["benchmarks.search.clips {work}/clips {work}/run"],
        small="--scale 0.01 --steps 30 --queries 6 --cold-starts 1",
    ),
    "timeline-search": Figure(
        "Searching 1,000 synthetic hours with no labels",
        ["benchmarks.search.timeline {work}/timeline"],
        small="--hours 2",
    ),
}
