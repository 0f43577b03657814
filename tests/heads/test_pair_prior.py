import numpy as np
import pytest
import torch
from support.synthetic import make_cache

import dhd
from dhd.heads.base import Lexicon, Words
from dhd.heads.pair_prior import learn_prior, prior_for


@pytest.mark.parametrize("text_tells", [False, True])
def test_the_prior_finds_which_words_go_together(text_tells):
    torch.manual_seed(0)
    kind = torch.arange(40) % 4
    plausible = kind[:, None] == kind
    counts = 5 * (
        plausible & (torch.rand(40, 40) < (0.2 if text_tells else 0.6)) | torch.eye(40).bool()
    )
    words = Words.trained(torch.randn(40, 16) + text_tells * 3 * torch.randn(4, 16)[kind])
    prior = learn_prior(counts, Lexicon(words, words))
    assert not prior[counts > 0].any()
    new = Words(torch.zeros(1, 1), torch.tensor([-1]), 1)
    of_new = prior_for(prior, Lexicon(new, new), torch.tensor([[False]]))
    assert (prior[counts == 0] < of_new).float().mean() == pytest.approx(0.5, abs=0.1)
    ahead = prior[plausible & (counts == 0)][:, None] > prior[~plausible]
    assert ahead.float().mean() > 0.95


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Three kinds of words, and pairs only within a kind. The clips are too noisy to show that."""
    rows = []
    for i, j in np.ndindex(15, 15):
        held_for = {0: "val", 1: "test"}.get((j // 3 - i // 3) % 5)
        splits = [held_for] * 6 if held_for else ["train"] * 6 + ["val", "test"] * 2
        rows += [(f"verb{i}", f"thing{j}", split) for split in splits if i % 3 == j % 3]
    return make_cache(tmp_path_factory.mktemp("cache"), rows, frames=1, noise=1.5)


@pytest.mark.parametrize("head", ["linear", "my_head:MyHead"])
def test_the_prior_lifts_the_open_world_and_leaves_the_closed_one(cache, tmp_path, head):
    def train(on):
        config = {"epochs": 5, "lr": 0.03} | ({} if on else {"pair_prior": False})
        return dhd.Run.load(
            dhd.fit(cache, tmp_path / str(on), head=head, config=config).path, head=head
        )

    plain, run = train(False), train(True)
    assert run.evaluate(world="open").auc > 1.15 * plain.evaluate(world="open").auc
    assert run.evaluate().auc == plain.evaluate().auc
    assert run.evaluate(world="open", split="val").auc == pytest.approx(
        run.validation["open"]["auc"]
    )
    rows = [i for i, split in enumerate(cache.rows.split) if split == "test"]
    right = [
        (best.condition, best.object) == (cache.rows.condition[i], cache.rows.object[i])
        for i, (best,) in zip(rows, run.predict(rows, top=1), strict=True)
    ]
    assert 100 * np.mean(right) == pytest.approx(run.evaluate(world="open").accuracy)
    (run.path / "prior.safetensors").unlink()
    with pytest.raises(dhd.DhdError, match=r"prior\.safetensors is missing"):
        dhd.Run.load(run.path, head=head)
