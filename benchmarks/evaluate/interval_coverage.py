"""How often the 95% intervals hold the truth, on simulated scores whose population is known.

Each video has a difficulty of its own and shows few pairs, so its clips are not independent.
"""

import argparse

import numpy as np
import torch

from dhd.metrics.bias_sweep import compute_metrics
from dhd.metrics.bootstrap import FIGURES, bootstrap
from dhd.metrics.world import World

SHAPE = (6, 8)
WORLD = World(torch.arange(48).view(SHAPE) % 3 > 0, None)


def simulate(rng, groups, size, skill):
    """The outcomes of a model and of a slightly weaker one, whose mistakes are alike."""
    video = np.repeat(np.arange(groups), size)
    true = rng.integers(48, size=(groups, 3))[video, rng.integers(3, size=len(video))]
    signal = np.eye(48, dtype="f")[true] * rng.normal(skill, 1, groups).astype("f")[video, None]
    noise = rng.standard_normal((3, len(video), 48), "f")
    return [
        WORLD.outcomes(
            torch.from_numpy(strength * signal + 0.9 * noise[0] + 0.44 * own).view(-1, *SHAPE),
            torch.from_numpy(true),
        )
        for strength, own in ((1.0, noise[1]), (0.9, noise[2]))
    ], video


def figures(outcomes, protocol):
    found = vars(compute_metrics(outcomes, SHAPE[1], protocol))
    return found | {"accuracy": 100 * outcomes.right(0).mean()}


def coverage(trials, groups, size, skill=2.0, protocol="standard", grouped=True, population=60_000):
    rng = np.random.default_rng(0)
    a, b = (figures(model, protocol) for model in simulate(rng, population, 1, skill)[0])
    truth = {name: a[name] for name in FIGURES} | {"auc lead": a["auc"] - b["auc"]}
    covered = {name: [] for name in truth}
    for _ in range(trials):
        models, video = simulate(rng, groups, size, skill)
        units = video if grouped else np.arange(len(video))
        first, second = (bootstrap(model, units, SHAPE[1], protocol, 0) for model in models)
        ends = {name: first.interval(name) for name in FIGURES}
        for name, own in (ends | {"auc lead": (first - second).interval("auc")}).items():
            covered[name] += [own[0] <= truth[name] <= own[1]] if own else []
    return {name: 100 * np.mean(hits) for name, hits in covered.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trials = parser.parse_args().trials
    print("videos x clips, skill, protocol:", ", ".join([*FIGURES, "auc lead"]))
    for groups, size, skill, protocol, grouped in (
        (100, 8, 2.0, "standard", True),
        (100, 8, 2.0, "exact", True),
        (100, 8, 1.0, "standard", True),
        (20, 16, 2.0, "standard", True),
        (300, 1, 2.0, "standard", True),
        (100, 8, 2.0, "standard", False),
    ):
        found = coverage(trials, groups, size, skill, protocol, grouped, 600_000)
        case = f"{groups} x {size}, {skill}, {protocol}" + ", clips drawn alone" * (not grouped)
        print(f"{case}:", " ".join(f"{value:.1f}" for value in found.values()), flush=True)
