import shutil
from pathlib import Path

import pytest
from support.retrieval import cache_with_spare_words
from support.synthetic import grid_for, labels, quick_config

import dhd
from dhd.heads.registry import BUILT_IN
from dhd.search.index import base, lookup
from dhd.search.scorers import head as head_scorer
from dhd.search.scorers.base import Scorer

HEADS = [*BUILT_IN, "my_head:MyHead"]


@pytest.fixture(scope="session")
def small_cache(tmp_path_factory):
    return cache_with_spare_words(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def trained(small_cache, tmp_path_factory):
    """The folder of a head's run on `small_cache`. Tests must not write to it."""
    folder = tmp_path_factory.mktemp("runs")

    def path_of(head):
        path = folder / head.replace(":", "-")
        if not path.exists():
            cache = small_cache
            if size := grid_for(head):  # the same clips, with cells
                cache = cache_with_spare_words(folder / f"{head}-cache", grid=size)
            dhd.fit(cache, path, head=head, config=quick_config(head), device="cpu")
        return path

    return path_of


@pytest.fixture
def fresh(trained, tmp_path):
    """A copy of a head's run, to index at will."""

    def load(head="dhd", device="cpu"):
        return dhd.Run.load(
            shutil.copytree(trained(head), tmp_path / "run"), head=head, device=device
        )

    return load


@pytest.fixture
def run(fresh):
    return fresh()


@pytest.fixture(params=HEADS)
def any_run(request, fresh):
    return fresh(request.param)


@pytest.fixture
def lists_from_1000(monkeypatch):
    monkeypatch.setattr(base, "MIN_QUANTIZED", 1000)


@pytest.fixture(scope="session")
def large_cache(tmp_path_factory):
    return cache_with_spare_words(tmp_path_factory.mktemp("large"), 16 * labels(), noise=2.0)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Release 0.1.0's run with an IVF index. Its 300 clips reach FAISS only with lower limits."""
    archive = Path(__file__).parents[1] / "promises/inverted-lists-0.1.0.zip"
    shutil.unpack_archive(archive, tmp_path / "released")
    for module in (head_scorer, lookup):
        monkeypatch.setattr(module, "SHORTLIST", 10)
    for column in ("words", "likeness"):
        monkeypatch.setitem(lookup._TUNING, column, lookup._Tuning(30, 1, 0.5))
    return tmp_path / "released"


@pytest.fixture
def scanned(monkeypatch):
    """How many clips each search had the head score."""
    counts, scan = [], Scorer.scan

    def counting(self, corpus, ids):
        counts.append(len(ids))
        return scan(self, corpus, ids)

    monkeypatch.setattr(Scorer, "scan", counting)
    return counts
