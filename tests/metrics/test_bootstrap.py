import numpy as np
import pytest
import torch

from benchmarks.evaluate.interval_coverage import coverage
from dhd.heads.base import Factors
from dhd.metrics.bias_sweep import compute_metrics
from dhd.metrics.bootstrap import FIGURES, Estimate, WeightedSweep, bootstrap
from dhd.metrics.true_rank import Ranker
from dhd.metrics.world import World


def outcomes_of(seed, samples=150, top_k=1, only=None):
    """Rounded scores, so that there are ties."""
    generator = torch.Generator().manual_seed(seed)
    seen = torch.arange(30).view(5, 6) % 3 > 0
    pairs = torch.arange(30) if only is None else (seen == only).flatten().nonzero()[:, 0]
    true = pairs[torch.randint(len(pairs), (samples,), generator=generator)]
    scores = torch.randn(samples, 30, generator=generator) + 2 * torch.eye(30)[true]
    return World(seen, None, top_k).outcomes(scores.round(decimals=1).view(-1, 5, 6), true)


@pytest.mark.parametrize("protocol", ["standard", "exact"])
@pytest.mark.parametrize(
    "options",
    [{}, {"samples": 20}, {"samples": 900, "top_k": 3}, {"only": True}, {"only": False}],
    ids=str,
)
def test_a_weighted_sweep_equals_the_sweep_of_repeated_samples(protocol, options):
    outcomes, rng = outcomes_of(0, **options), np.random.default_rng(0)
    units = np.arange(len(outcomes)) % 17
    counts = rng.poisson(1, (12, 17))
    found = WeightedSweep(outcomes, units, 6, protocol, 0.33)(torch.from_numpy(counts).float())
    for own, figures in zip(counts, found.numpy(), strict=True):
        drawn = outcomes[np.repeat(np.arange(len(outcomes)), own[units])]
        wanted = vars(compute_metrics(drawn, 6, protocol))
        wanted = wanted | {"accuracy": 100 * drawn.right(0.33).mean()}
        for name, value in zip(FIGURES, figures, strict=True):
            if wanted[name] is not None:
                assert value == pytest.approx(wanted[name], abs=1e-3), name


def test_intervals_cover_the_truth_only_if_dependent_samples_are_drawn_together():
    found = coverage(trials=100, groups=40, size=8)
    assert all(88 <= found[name] <= 99 for name in ("auc", "hm", "accuracy", "auc lead")), found
    assert coverage(20, groups=10, size=32, grouped=False, population=5000)["accuracy"] < 80


def test_merging_many_groups_keeps_the_width():
    outcomes = outcomes_of(1, samples=12_000)
    low, high = bootstrap(outcomes, np.arange(12_000), 6, "standard", 0).interval("accuracy")
    share = outcomes.right(0).mean()
    assert high - low == pytest.approx(392 * (share * (1 - share) / 12_000) ** 0.5, rel=0.12)


def test_undefined_figures_and_single_groups_have_no_interval():
    only_seen = bootstrap(outcomes_of(0, only=True), np.arange(150), 6, "standard", 0)
    assert only_seen.interval("auc") is None
    assert only_seen.interval("seen") is not None
    assert bootstrap(outcomes_of(0), np.zeros(150, int), 6, "standard", 0).interval("auc") is None


def test_the_spread_of_seeds_widens_an_interval():
    def run(value):
        return Estimate(np.full(7, value), np.full((1000, 7), value), 100)

    assert Estimate.over_seeds([run(20.0)] * 3).interval("auc") == (20, 20)
    low, high = Estimate.over_seeds([run(10.0), run(20.0), run(30.0)]).interval("auc")
    assert low < 14 < 26 < high


@pytest.mark.parametrize("form", ["factors", "grid", "list"])
def test_ranks_are_those_of_sorting_every_pair(form):
    torch.manual_seed(0)
    factors = Factors(torch.randn(50, 2, 60), torch.randn(50, 2, 70))
    seen, kept = torch.rand(60, 70) < 0.1, torch.rand(60, 70) < 0.9
    prior, true = torch.randn(60, 70) * ~seen, torch.randint(4200, (50,))
    world, grid = World(seen, kept, is_open=True, prior=prior), factors.grid()
    given = {"factors": factors, "grid": grid, "list": grid[:, kept | seen]}[form]
    rank, _, best = Ranker(world, -0.7, 5)(given, true)
    dense = (grid + (prior - 0.7) * ~seen).masked_fill(~(kept | seen), -torch.inf).flatten(1)
    order = dense.argsort(1, descending=True)
    wanted = ((order == true[:, None]).nonzero()[:, 1] + 1) * (kept | seen).flatten()[true]
    assert rank.tolist() == wanted.tolist()
    assert 0 in rank
    assert best.pairs.tolist() == order[:, :5].tolist()


def test_an_interval_holds_0_where_most_resamples_are_0():
    """As where a single unseen sample is right, in one seed of two."""
    resampled = np.where(np.arange(1000) < 550, 0.0, 0.4)[:, None].repeat(len(FIGURES), 1)
    lucky = Estimate(np.full(len(FIGURES), 0.1), resampled, 18)
    blind = Estimate(np.zeros(len(FIGURES)), 0 * resampled, 18)
    assert lucky.interval("auc")[0] == 0
    assert (lucky - blind).is_within_noise("auc")
    assert (blind - lucky).is_within_noise("auc")
