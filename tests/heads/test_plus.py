import numpy as np
import pytest
import torch
from support.synthetic import labels, make_cache, quick_config
from torch.nn.functional import normalize

import dhd
from dhd.heads.base import Task
from dhd.heads.plus.memory import KernelRidge
from dhd.heads.plus.mix import fit_mix
from dhd.heads.plus.model import DHDPlus
from dhd.heads.plus.neighbours import Neighbours
from dhd.heads.plus.prototypes import Prototypes
from dhd.heads.plus.summary import ClipSummary


def summary_of(features):
    count, frames, dim = features.shape
    words = torch.eye(2)
    summary = ClipSummary(Task(count, frames, dim, False, words, words, words.bool()))
    summary.calibrate(features)
    return summary


def kernel(a, b):
    return torch.exp(2.5 * (a.double() @ b.double().T - 1))


@pytest.fixture
def problem():
    """Clips, other clips, labels, partners and ridges. No clip has the fifth word."""
    torch.manual_seed(0)
    clips, others = normalize(torch.randn(2, 120, 24), dim=2)
    return (
        clips,
        others,
        torch.randint(4, (120,)),
        torch.randint(6, (120,)),
        0.05 + 3 * (torch.rand(6, 5) < 0.5),
    )


def centred(is_word):
    return is_word.double() - is_word.double().mean()


def test_the_memory_is_a_ridge_regression_for_each_word(problem, monkeypatch):
    monkeypatch.setattr("dhd.heads.plus.memory._WORDS_AT_ONCE", 3)
    clips, others, label, partner, ridge = problem
    memory = KernelRidge(150, 24, 5, sharpness=2.5)
    memory.fit(clips, label, partner, ridge)
    for word in range(5):
        system = kernel(clips, clips) + ridge[partner, word].diag()
        wanted = kernel(others, clips) @ torch.linalg.solve(system, centred(label == word))
        torch.testing.assert_close(memory(others)[:, word], wanted.float(), atol=0.02, rtol=0)


@pytest.mark.parametrize("kept_bytes", [4000, 1 << 20], ids=["recomputed", "kept"])
def test_a_small_memory_is_the_best_regression_on_its_centres(problem, monkeypatch, kept_bytes):
    monkeypatch.setattr("dhd.heads.plus.memory._KEPT_KERNEL_BYTES", kept_bytes)
    monkeypatch.setattr("dhd.heads.plus.memory._CLIPS_AT_ONCE", 16)
    clips, others, label, partner, ridge = problem
    memory = KernelRidge(30, 24, 5, sharpness=2.5)
    memory.fit(clips, label, partner, ridge)
    centres = memory.clips
    torch.testing.assert_close(centres.mean(0), clips.mean(0))
    for word in range(5):
        weighted = kernel(centres, clips) / (0.1 + ridge[partner, word] / 3)
        system = weighted @ kernel(clips, centres) + kernel(centres, centres) + 0.01 * torch.eye(30)
        wanted = kernel(others, centres) @ torch.linalg.solve(
            system, weighted @ centred(label == word)
        )
        torch.testing.assert_close(memory(others)[:, word], wanted.float(), atol=0.03, rtol=0)


def test_prototypes_tell_apart_words_that_mostly_come_together():
    torch.manual_seed(0)
    verbs, things = torch.randn(2, 4, 32) / 8
    condition = torch.arange(400) % 4
    obj = (condition + (torch.arange(400) >= 340)) % 4
    prototypes = Prototypes(32, 4, 4)
    clips = verbs[condition] + things[obj] + torch.randn(400, 32) / 16
    prototypes.fit(clips, (condition, obj), (torch.eye(4), torch.eye(4)))
    every_condition, every_object = torch.ones(4, 4).nonzero().T
    a, b = prototypes(verbs[every_condition] + things[every_object])
    assert torch.equal(a.argmax(1), every_condition)
    assert torch.equal(b.argmax(1), every_object)


def test_neighbours_vote_by_how_far_they_stand_out(monkeypatch):
    monkeypatch.setattr("dhd.heads.plus.neighbours._COSINES_AT_ONCE", 1000)
    torch.manual_seed(0)
    clips, words = torch.randn(300, 64), torch.randint(5, (2, 300))
    neighbours = Neighbours(300, 64, 5, 6)
    neighbours.fit(clips, words)
    queries = torch.cat([clips[:5] + torch.randn(5, 64) / 4, torch.randn(5, 64)])
    known, asked = (normalize(x @ neighbours.whitening) for x in (clips, queries))
    for found, labels_of_kind in zip(neighbours(queries), words, strict=True):
        wanted = torch.zeros_like(found)
        for row, cosines in enumerate(asked @ known.T):
            nearest = cosines.argsort(descending=True)[:16]
            for clip in nearest:
                lead = (cosines[clip] - cosines[nearest[-1]]) / cosines.std()
                wanted[row, labels_of_kind[clip]] += torch.exp(2 * (lead - 1))
        torch.testing.assert_close(found, wanted.log1p() / 2, atol=0.01, rtol=0)
        assert torch.equal(found[:5].argmax(1), labels_of_kind[:5])
        assert found[5:].max() < 2 < 3 < found[:5].amax(1).min()


@pytest.mark.parametrize("repeats", [True, False])
def test_validation_gives_neighbours_weight_only_where_clips_repeat(repeats):
    """The labels are random, so nothing but a repeat says anything of a val clip."""
    torch.manual_seed(0)
    clips, words = torch.randn(600, 1, 64), torch.randint(3, (2, 600))
    seen = torch.ones(3, 3, dtype=torch.bool)
    task = Task(600, 1, 64, False, torch.eye(3), torch.eye(3), seen)
    options = DHDPlus.Options(memory_size=0, tune_weights=True, neighbours=1000)
    head = DHDPlus(task, options).eval()
    val = (clips if repeats else torch.randn_like(clips)) + torch.randn_like(clips) / 4
    with torch.no_grad():
        head.calibrate(clips, *words)
        head.fit_closed_form([(clips, *words)])
        head.fit_to_validation([val], words[0] * 3 + words[1], seen)
        best = head.scores(val, head.encode_words(head.lexicon)).flatten(1).argmax(1)
    if repeats:
        assert torch.equal(best, words[0] * 3 + words[1])
    else:
        assert head.weights[:, -1].max() < 0.25


def test_the_mix_finds_the_weights_that_drew_the_labels():
    torch.manual_seed(0)
    conditions, objects = torch.randn(2, 3000, 4, 3)
    true = torch.tensor([[1.5, 0.0, 0.5], [0.0, 1.0, 0.7]])
    grid = (conditions @ true[0])[:, :, None] + (objects @ true[1])[:, None]
    pairs, seen = grid.flatten(1).softmax(1).multinomial(1)[:, 0], torch.rand(4, 4) < 0.7
    found = fit_mix(conditions, objects, pairs, seen, ~seen, torch.full((2, 3), 0.5))
    torch.testing.assert_close(found, true, atol=0.15, rtol=0)


def test_a_reversed_clip_has_the_opposite_trend_and_the_same_look():
    torch.manual_seed(0)
    features = torch.rand(20, 8, 16) + torch.linspace(0, 1, 8)[:, None]
    summary = summary_of(features)
    signs = torch.tensor([1, -1, 1])[:, None]
    torch.testing.assert_close(summary(features.flip(1)), signs * summary(features))


def test_a_still_among_videos_has_no_trend():
    torch.manual_seed(0)
    features = torch.randn(20, 8, 16)
    summary = summary_of(features)
    condition_view, _ = summary.views(summary(features[:, :1].expand(-1, 8, -1)), whitened=True)
    assert not condition_view[:, 16:32].any()


def test_only_rectified_features_are_compressed():
    signed = torch.tensor([[[-4.0, 4.0]], [[4.0, 16.0]]])
    assert summary_of(signed)(signed)[1, 0].tolist() == [4, 6]
    assert summary_of(signed.abs())(signed.abs())[1, 0].tolist() == [0, 1]


@pytest.mark.parametrize("settings", [{"memory_size": 0}, {"memory_size": 40, "memory_share": 1}])
def test_learns_with_no_memory_or_only_a_small_one(tmp_path, settings):
    cache = make_cache(tmp_path / "cache")
    config = quick_config("dhd-plus", prototypes=False, **settings)
    run = dhd.fit(cache, tmp_path / "run", head="dhd-plus", config=config)
    assert run.evaluate(world="open").unseen > 60


def test_streaming_gives_the_same_memory(tmp_path):
    cache, config = make_cache(tmp_path / "cache"), {"epochs": 1, "batch_size": 8, "width": 8}
    heads = [
        dhd.fit(cache, tmp_path / str(gb), head="dhd-plus", config=config | {"memory_gb": gb}).head
        for gb in (1, 2e-5)
    ]
    clips = torch.from_numpy(cache.features[:]).float()
    named = [h.objects.memory(h.summary.views(h.summary(clips), whitened=True)[1]) for h in heads]
    assert (named[0].argmax(1) == named[1].argmax(1)).float().mean() > 0.95


def test_on_an_aligned_cache_a_word_without_labels_is_found_by_its_text(tmp_path):
    rows = [(c, o, "" if o == "lemon" else split) for c, o, split in labels()]
    cache = make_cache(tmp_path / "cache", rows, aligned=True)
    run = dhd.fit(cache, tmp_path / "run", head="dhd-plus", config=quick_config("dhd-plus"))
    hits = run.search(condition="open", object="lemon", top=8)
    assert [rows[hit.row][:2] for hit in hits] == [("open", "lemon")] * 8


def test_validation_turns_down_text_that_misleads(tmp_path, monkeypatch):
    def text_weight(name):
        cache = make_cache(tmp_path / name, aligned=True, noise=3.0)
        if name == "wrong":
            embed = cache.embed_text
            monkeypatch.setattr(cache, "embed_text", lambda *a: np.roll(embed(*a), 1, 0))
        run = dhd.fit(cache, tmp_path / f"{name}-run", head="dhd-plus", config={"epochs": 2})
        return float(dhd.Run.load(run.path).head.weights[:, 3].mean())

    assert text_weight("wrong") < 0.1 < 0.3 < text_weight("right")


def test_trains_on_a_single_condition(tmp_path):
    rows = [("hold", obj, split) for _, obj, split in labels()]
    cache = make_cache(tmp_path / "cache", rows)
    run = dhd.fit(cache, tmp_path / "run", head="dhd-plus", config=quick_config("dhd-plus"))
    assert run.evaluate().object_accuracy > 90


def test_without_centres_a_small_memory_holds_some_clips_as_in_the_first_release(tmp_path):
    cache = make_cache(tmp_path / "cache")
    config = {"memory_size": 40, "centres": False, "epochs": 1}
    run = dhd.fit(cache, tmp_path / "run", head="dhd-plus", config=config)
    assert float(run.head.share) == pytest.approx(0.7 * 40 / cache.rows.split.count("train"))
    torch.testing.assert_close(
        run.head.objects.memory.clips.norm(dim=1), torch.ones(40), atol=2e-3, rtol=0
    )
