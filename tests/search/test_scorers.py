"""What every scorer and every option must do. New ones are found without being listed here."""

import shutil
from dataclasses import fields

import numpy as np
import pytest
import torch
from support.footage import assert_apart, planted, run_on_a_timeline, timeline_cache
from support.retrieval import cache_with_spare_words, scores_of

import dhd
from dhd.cli.search import search
from dhd.search.corpus import Corpus, Windows
from dhd.search.engine import Engine
from dhd.search.request import SearchRequest
from dhd.search.scorers import all_scorers
from dhd.search.scorers.base import Scorer
from dhd.search.scorers.without import Without
from dhd.serve.parameters import SearchQuery

KINDS = {field.name: field.metadata["kind"] for field in fields(SearchRequest)}
VALUES = {"WORD": "open door", "ROW": 1}


@pytest.fixture(params=all_scorers(), ids=lambda scorer: scorer.__name__)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def timeline_run(tmp_path_factory):
    return run_on_a_timeline(tmp_path_factory.mktemp("detector")).path


@pytest.fixture(params=["clips", "timeline"])
def engine(request, kind, trained, timeline_run, tmp_path):
    """The first that uses the scorer: of the cache alone, with a head, or with a detector."""
    if request.param == "clips":
        cache = cache_with_spare_words(tmp_path / "cache")
    else:
        videos = {f"{i}.mp4": planted(steps, [], i) for i, steps in enumerate((1500, 900, 3))}
        cache = timeline_cache(tmp_path / "cache", videos)
    for number, path in enumerate((None, trained("linear"), timeline_run)):
        run = path and dhd.Run.load(shutil.copytree(path, tmp_path / str(number)), device="cpu")
        engine = Engine(run.open_cache(cache) if run else cache, torch.device("cpu"), run)
        if kind.applies(engine.context, request_for(kind, engine)):
            return engine
    assert request.param == "clips"
    pytest.skip("it is for timelines")


def request_for(kind, engine, **options):
    name = next(name for name in kind.options if KINDS[name] in VALUES)
    length = None if engine.cache.timeline is None else 6
    options |= {"like_row": 1} if kind is Without else {}
    return SearchRequest(**{name: VALUES[KINDS[name]]}, length=length, **options)


@torch.inference_mode()
def test_a_scan_gives_the_scores_of_each_candidates_features(kind, engine):
    scorer, cache = kind(engine.context, request_for(kind, engine)), engine.cache
    corpus = Corpus(engine.clips) if cache.timeline is None else Windows(engine.clips, 6, 5)
    ids, found = scorer.scan(corpus, corpus.everything)
    assert sorted(ids) == sorted(corpus.everything)
    for id, score in zip(ids[::-20], found[::-20], strict=True):
        if kind.is_stepwise and cache.timeline is not None:
            first, last = cache.timeline.stored_around(id)
            steps = torch.from_numpy(cache.read_steps(np.arange(first, last))).float()
            scores = scorer.score_steps(steps, 6)[id - first :][:6]
        else:
            scores = scorer.scores(*corpus.batches(np.array([id]), torch.device("cpu")))
        assert score == pytest.approx(scores.mean().item(), abs=1e-4)


def test_hits_are_ranked_filtered_and_the_same_with_an_index(kind, engine):
    path = engine.cache.rows.path[0]
    wanted = [
        engine.search(request_for(kind, engine, top=3, where=where, exact=True))
        for where in ({}, {"path": path})
    ]
    assert {hit.path for hit in wanted[1]} == {path}
    assert engine.update_index(rebuild=False, length=request_for(kind, engine).length).added
    for where, exact in zip(({}, {"path": path}), wanted, strict=True):
        hits = engine.search(request_for(kind, engine, top=3, where=where))
        assert len(hits) == 3
        assert list(scores_of(hits)) == sorted(scores_of(hits), reverse=True)
        assert scores_of(hits) == pytest.approx(scores_of(exact), abs=0.02)
        assert_apart(hits)


def test_a_scorer_needs_only_its_options_and_scores(monkeypatch, tmp_path):
    class FirstFeature(Scorer):
        options = ("object",)

        def scores(self, features):
            return features[:, :, 0].mean(1)

    monkeypatch.setattr("dhd.search.query.all_scorers", lambda: [FirstFeature])
    clips = cache_with_spare_words(tmp_path / "clips")
    (hit,) = dhd.Searcher(clips).search(object="any", top=1)
    assert hit.row == clips.features[:, :, 0].astype(float).mean(1).argmax()
    steps = planted(100, [], 0)
    steps[40:48, 0] += 20
    (hit,) = dhd.Searcher(timeline_cache(tmp_path / "a", {"a.mp4": steps})).search(
        object="any", top=1
    )
    assert (hit.start, hit.end) == pytest.approx((40, 48), abs=1)


@pytest.mark.parametrize("name", KINDS)
def test_an_option_is_a_flag_a_keyword_and_a_parameter(name):
    assert name == "text" or name in {parameter.name for parameter in search.params}
    assert f"\n    {name}: " in dhd.Run.search.__doc__
    assert name in dhd.Searcher.search.__signature__.parameters
    assert (name in SearchQuery.model_fields) == (KINDS[name] != "FILE")
