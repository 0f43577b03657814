"""Every stage on a fake second device, which fails on a tensor that is on the wrong one."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from support.fake_device import DEVICE, WrongDeviceError, fake_device
from support.footage import planted, timeline_cache
from support.hf_models import tiny_hf
from support.media import write_manifest, write_takes
from support.retrieval import QUERIES, SPARE_OBJECTS, cache_with_spare_words, scores_of
from support.server import serving
from support.synthetic import grid_for, make_cache, quick_config

import dhd
from dhd.encoders import stored
from dhd.encoders.names import load_encoder
from dhd.encoders.runner import EncoderRunner, encode_texts
from dhd.heads.base import Factors
from dhd.heads.linear import Linear
from dhd.heads.registry import BUILT_IN
from dhd.metrics.ranking import PairSet
from dhd.metrics.true_rank import Ranker
from dhd.metrics.world import World
from dhd.predict import shortlist
from dhd.search import similarity
from dhd.search.index import base, lookup, word_lists
from dhd.search.scorers import head as head_scorer
from dhd.train import loop

NAME = str(DEVICE)


@pytest.fixture
def calls():
    with fake_device() as calls:
        yield calls
    stored._loaded.cache_clear()  # no later test may get an encoder that was left there


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return {
        size: cache_with_spare_words(tmp_path_factory.mktemp("c"), grid=size) for size in (0, 2)
    }


def fit(cache, folder, head, **settings):
    config = quick_config(head, epochs=1, batch_size=80, **settings)
    return dhd.fit(cache, folder, head=head, config=config, device=NAME)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.cat([x[:1], torch.ones(2)]),
        lambda x: torch.nn.Linear(2, 2)(x),
        lambda x: torch.nn.Linear(2, 2).to(DEVICE)(x.cpu()),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x.gather(0, torch.tensor([0])),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: np.asarray(2 * x),
        lambda x: x.double(),
        lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
        lambda x: ThreadPoolExecutor(1).submit(x.numpy).result(),
    ],
)
def test_the_device_refuses_what_a_real_one_does(calls, mistake):
    with pytest.raises(WrongDeviceError):
        mistake(torch.ones(2, device=DEVICE))


def test_a_head_that_leaves_a_tensor_behind_fails(calls, caches, tmp_path, monkeypatch):
    loss = Linear.loss
    monkeypatch.setattr(Linear, "loss", lambda head, x, *y: loss(head, x * torch.ones(16), *y))
    with pytest.raises(WrongDeviceError, match=r"mul got .* of the CPU"):
        fit(caches[0], tmp_path, "linear")


def assert_answers_as_on_the_cpu(folder, head):
    def answers(device):
        run = dhd.Run.load(folder, head=head, device=device)
        asked = {}, {"object": "cup"}, {"add_objects": "lime"}, {"feasibility": "compcos"}
        predicted = [run.predict(9, **options)[0] for options in asked]
        found = [run.search(**query) for query in QUERIES]
        return np.concatenate([scores_of(results) for results in predicted + found])

    np.testing.assert_allclose(answers(NAME), answers("cpu"), atol=0.02)


@pytest.mark.parametrize("head", [*BUILT_IN, "my_head:MyHead"])
def test_training_prediction_and_search(calls, caches, tmp_path, head):
    run = fit(caches[grid_for(head)], tmp_path, head)
    assert run.head.seen.device == DEVICE
    run.evaluate()
    run.explain(9)
    assert_answers_as_on_the_cpu(tmp_path, head)


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("dhd", {"memory_gb": 4.2e-5}),  # which streams
        ("dhd-plus", {"memory_size": 64}),  # which is approximate
        ("compcos", {}),
    ],
)
@pytest.mark.slow
def test_the_paths_for_large_data(calls, tmp_path, monkeypatch, head, settings):
    monkeypatch.setattr(base, "MIN_QUANTIZED", 100)
    monkeypatch.setattr(shortlist, "MIN_PAIRS", 1)
    monkeypatch.setattr(similarity, "_DIM", 4)
    monkeypatch.setattr(word_lists, "TOP_WORDS", 3)
    monkeypatch.setattr(PairSet, "is_short", property(lambda _: False, lambda *_: None), False)
    for module in (head_scorer, lookup):
        monkeypatch.setattr(module, "SHORTLIST", 10)
    for column in ("words", "likeness"):
        monkeypatch.setitem(lookup._TUNING, column, lookup._Tuning(30, 1, 1))
    cache = cache_with_spare_words(tmp_path / "cache", grid=2)
    run = fit(cache, tmp_path / "run", head, **settings)
    run.evaluate(world="open")
    assert run.index().kind == "ivf"
    assert run.predict(9, add_objects=SPARE_OBJECTS)[0]
    assert_answers_as_on_the_cpu(run.path, head)


def test_metrics_of_a_large_vocabulary(calls):
    factors = Factors(*torch.randn(2, 5, 2, 40, device=DEVICE))
    seen, true_pair = torch.eye(40, dtype=torch.bool), torch.arange(5)
    ranked = Ranker(World(seen.to(DEVICE), None, 1), 0.0, 1)(factors, true_pair.to(DEVICE))
    assert torch.equal(ranked.best.pairs[:, 0], factors.grid().flatten(1).argmax(1))
    metrics = dhd.CompositionMetrics(seen)
    metrics.update(factors.grid(), (true_pair // 40).to(DEVICE), true_pair % 40)
    assert metrics.compute().seen_samples == 1


def test_resuming_evaluation_sweeps_and_reports(calls, caches, tmp_path, cli, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_CHECKPOINT_SHARE", 1e9)
    train = partial(dhd.fit, caches[0], tmp_path / "run", head="linear", config={"epochs": 2})
    with pytest.raises(KeyboardInterrupt):
        train(device=NAME, on_epoch=stop)
    run = train(device=NAME)
    (tmp_path / "pairs.txt").write_text("open door\nlift cup\n")
    run.evaluate(
        ci=True, by="pair", retrieval=True, predictions=True, save_scores=tmp_path / "s.npz"
    )
    for feasibility in ("compcos", tmp_path / "pairs.txt"):
        run.evaluate(world="open", protocol="exact", top_k=2, feasibility=feasibility)
    assert run.evaluate(cache=make_cache(tmp_path / "other", aligned=True, seed=1))

    options = "--head", "linear", "--seeds", "0", "--set", "epochs=1", "--device", NAME
    cli("sweep", caches[0].path, "-o", tmp_path / "sweep", *options)
    cli("report", run.path, tmp_path / "sweep", "-o", tmp_path / "table.csv", "--device", NAME)


def test_timelines_and_the_server(calls, caches, tmp_path):
    cache = timeline_cache(tmp_path / "cache", {"a.mp4": planted(60, [(20, 28, "open door")])})
    run, untrained = fit(caches[0], tmp_path / "run", "linear"), dhd.Searcher(cache, device=NAME)
    run.index(cache=cache)
    assert run.search(condition="open", object="door", cache=cache)
    assert run.predict_timeline(cache, min_score=-np.inf)
    run.predict_timeline(cache)
    assert untrained.search("open door")
    assert untrained.search(like_row=0, start=20, end=28)
    with serving(run.path, device=NAME) as client:
        assert client.json("/page/results?object=lime")["hits"]
        assert client.json("/page/videos/0/pairs")


def test_extraction_and_new_media(calls, tmp_path):
    manifest = write_manifest(tmp_path / "manifest.csv", write_takes(tmp_path))
    encoder = tiny_hf(tmp_path / "model", "siglip")
    cache = dhd.build_cache(manifest, tmp_path / "cache", encoder=encoder, frames=2, device=NAME)
    assert calls["conv2d"]
    run = fit(cache, tmp_path / "run", "linear")
    media = cache.rows.path[0], cache.rows.start[0], cache.rows.end[0]
    new, cached = run.predict([media, 0], add_objects="window")
    np.testing.assert_allclose(scores_of(new), scores_of(cached), atol=0.02)


@pytest.mark.parametrize("kind", ["open_clip", "timm", "clip", "dinov2", "xclip", "vjepa2"])
def test_each_kind_of_encoder(calls, tmp_path, kind, clip, resnet, sentences):
    name = {"open_clip": clip, "timm": resnet}.get(kind) or tiny_hf(tmp_path, kind)
    encoder = load_encoder(name)
    text = encoder if encoder.encode_text else load_encoder(sentences, text=True)

    def embedded(device):
        runner = EncoderRunner(encoder, device, frames=4, grid=2, precision="float32")
        words = encode_texts(text, ["{}"], ["door"], device)
        return np.append(runner(runner.new_batch()[:1]), words)

    np.testing.assert_allclose(embedded(DEVICE), embedded(torch.device("cpu")), atol=1e-4)
