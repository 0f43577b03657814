"""What the search, prediction and open-world benchmarks share.

python -m benchmarks.shared.runs CACHE RUN makes their input and measures nothing.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dhd
from benchmarks.shared.synthetic import make_cache


def synthetic_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("cache", type=Path, help="made synthetically if it does not exist")
    parser.add_argument("run", type=Path, help="trained briefly if it does not exist")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--head", default="dhd")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=480, help="about how long a new run trains")
    return parser


def trained_run(arguments: argparse.Namespace) -> dhd.Run:
    """The run as it is, or else a head of width 256 after about `--steps` steps."""
    if not (arguments.run / "weights.safetensors").exists():
        cache = make_cache(arguments.cache, arguments.scale)
        samples = cache.rows.split.count("train")
        batch_size = 384 if samples > 100_000 else 128
        epochs = max(1, round(arguments.steps * batch_size / samples))
        config = {"epochs": epochs, "batch_size": batch_size, "learning_rate": 3e-3}
        config |= {"width": 256} if arguments.head in ("dhd", "compcos", "c2c") else {}
        dhd.fit(cache, arguments.run, head=arguments.head, config=config, device=arguments.device)
    return dhd.Run.load(arguments.run, device=arguments.device)


def timed(call: Callable[[Any], Any], inputs: Iterable[Any], *, warm: bool = True) -> tuple:
    """The results, and the median and the 95th percentile of the milliseconds that each took."""
    results, times = [], []
    for value in inputs:
        if warm and not times:
            call(value)
        started = time.perf_counter()
        results.append(call(value))
        times.append(1000 * (time.perf_counter() - started))
    return results, statistics.median(times), sorted(times)[int(0.95 * (len(times) - 1))]


def recall(found: Iterable[Iterable], wanted: Iterable[Iterable]) -> float:
    pairs = ((set(a), set(b)) for a, b in zip(found, wanted, strict=True))
    return statistics.mean(len(a & b) / len(b) for a, b in pairs)


if __name__ == "__main__":
    print(trained_run(synthetic_parser(__doc__).parse_args()))
