"""The public `fit`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dhd.api.run import Run
from dhd.base.errors import DhdError
from dhd.cache.reader import FeatureCache
from dhd.heads.base import Head
from dhd.manifest.in_memory import ManifestSource
from dhd.runs.config import ConfigSource, Request, read_config
from dhd.runs.folder import check_free
from dhd.train.data import TrainingData
from dhd.train.fit import train_or_open


def fit(
    cache: FeatureCache | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    head: str | type[Head] | None = None,
    preset: str | None = None,
    config: ConfigSource = None,
    seed: int | None = None,
    manifest: ManifestSource | None = None,
    marks: ManifestSource | None = None,
    device: str | None = None,
    overwrite: bool = False,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """Train a head on a cache, keep the epoch with the best validation AUC, and return the run.

    The same call resumes an interrupted run, and only opens a finished one.

    Args:
        cache: A `FeatureCache`, or its folder.
        output: The run's folder. One that holds another experiment is refused.
        head: "dhd" (the default), "dhd-plus", "linear", "compcos", "c2c", "tmn", "cge", "oadis",
            "ade", "canet", "zero-shot", a subclass of `dhd.Head` (not an instance), or its name as
            "MODULE:CLASS".
        preset: The paper's settings for "ut-zappos", "cgqa" or "c-egoexo".
        config: Settings such as `{"epochs": 10, "learning_rate": 1e-3, "batch_size": 64}`, or a
            TOML, YAML or JSON file of them. Each head has defaults that suit the data.
        seed: 0 by default. `seed`, `head` and `preset` override the config's keys of those names.
        manifest: Other labels or splits for the cached clips: a file, a pandas DataFrame, or a
            list with a dict for each row.
        marks: For a timeline, the marks of searches, each with its `query`. The right ones are
            more labels, and the wrong ones show what the pair is not.
        device: "cpu", "cuda" or "cuda:N". By default CUDA when present.
        overwrite: Train again, and replace the run in `output`.
        on_epoch: Called after each epoch that this call trains, with its entry of `Run.history`:
            "epoch", "loss", its named terms in "losses", "learning_rate", "seconds", and the
            metrics in "val", which is None without a val split.

    Returns:
        The finished run, ready to evaluate, predict and search.

    Raises:
        DhdError: For bad input, with its cause and cure.

    Example:
        ```python
        run = dhd.fit("cache", "run", head="dhd-plus", config={"epochs": 10})
        print(run.evaluate().auc)
        ```
    """
    settings = read_config(config)
    if seed is not None:
        settings["seed"] = seed
    named_head, named_preset = settings.pop("head", "dhd"), settings.pop("preset", None)
    head = named_head if head is None or head == "" else head
    request = Request.of(head, preset or named_preset, settings)
    if not (on_epoch is None or callable(on_epoch)):
        raise DhdError(f"on_epoch must be a function of one argument, not {on_epoch!r}.")
    check_free(Path(output), "run")
    data = TrainingData(cache, manifest, device, marks)
    return train_or_open(data, output, request, Run, overwrite=overwrite, on_epoch=on_epoch)
