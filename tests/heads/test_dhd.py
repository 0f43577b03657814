import dataclasses

import pytest
import torch

from benchmarks.shared import plain_dhd
from dhd.heads.base import Task, total_loss
from dhd.heads.dhd.copula import log_copula_density
from dhd.heads.dhd.model import DHD
from dhd.heads.temporal import CausalConvolution


def build(frames=5, **options):
    torch.manual_seed(0)
    task = Task(24, frames, 12, False, torch.randn(5, 7), torch.randn(6, 7), torch.rand(5, 6) < 0.5)
    settings = {"width": 32, "attention_heads": 4, "dropout": 0.0} | options
    head = DHD(task, DHD.Options(**settings))
    pairs = task.seen.nonzero()[torch.randint(int(task.seen.sum()), (24,))]
    batch = (3 * torch.randn(24, frames, 12) + 1, *pairs.T)
    head.calibrate(*batch)
    return head, batch


def gradients(loss, head):
    return torch.autograd.grad(loss, list(head.parameters()), materialize_grads=True)


@pytest.mark.parametrize("frames", [1, 2, 8, 11])
def test_scores_follow_the_equations(frames):
    head, (features, _, _) = build(frames, temperature=0.5, second_temperature=0.3, eps_object=0.3)
    head.eval()
    scores = head.scores(features, head.encode_words(head.lexicon))
    torch.testing.assert_close(scores, plain_dhd.pair_scores(head, features))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.3, "beta": 2.0, "sigma": 0.7, "unseen_margin": 2.0},
        {
            "pair_weight": 2.0,
            "alpha": 0.3,
            "beta": 2.0,
            "sigma": 0.7,
            "condition_mlp": True,
            "unseen_margin": 2.0,
        },
        {"delta": 40.0, "copula_sign": "printed"},
    ],
)
@pytest.mark.parametrize("folded", [False, True])
def test_loss_and_gradient_follow_the_equations(options, folded, monkeypatch):
    monkeypatch.setattr(CausalConvolution, "folding_is_cheaper", lambda *_: folded)
    head, batch = build(**options)
    fast, plain = total_loss(head.loss(*batch)), plain_dhd.loss(head, *batch)
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(gradients(fast, head), gradients(plain, head), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("branches", "scored"),
    [("condition-first", (0, 3)), ("object-first", (2, 1)), ("no-context", (0, 1))],
)
def test_each_ablation_has_its_own_score_and_losses(branches, scored):
    head, (features, condition, obj) = build(branches=branches, delta=0.0)
    logits = plain_dhd.forward(head, features)
    of_condition, of_object = (logits[i].log_softmax(1) for i in scored)
    scores = head.scores(features, head.encode_words(head.lexicon))
    torch.testing.assert_close(scores, of_condition[:, :, None] + of_object[:, None])
    expected = -scores[torch.arange(24), condition, obj].mean()
    torch.testing.assert_close(total_loss(head.loss(features, condition, obj)), expected)
    head.options = dataclasses.replace(head.options, pair_weight=2.0)
    among_seen = scores - scores[:, head.seen].logsumexp(1)[:, None, None]
    expected = -2 * among_seen[torch.arange(24), condition, obj].mean()
    torch.testing.assert_close(head.loss(features, condition, obj)["pair"], expected)


def test_dropping_an_eps_term_follows_the_equation():
    head, (features, _, _) = build()
    head.eval().options = dataclasses.replace(head.options, eps_condition=0.0)
    scores = head.scores(features, head.encode_words(head.lexicon))
    torch.testing.assert_close(scores, plain_dhd.pair_scores(head, features))


def test_the_condition_feature_tells_a_clip_from_its_reverse_and_the_object_feature_does_not():
    head, (features, _, _) = build()
    (fd, fo), (reversed_fd, reversed_fo) = map(
        head.eval().encode_clips, (features, features.flip(1))
    )
    assert (fd - reversed_fd).abs().mean() > 0.05
    torch.testing.assert_close(fo, reversed_fo)


@pytest.mark.parametrize(("frames", "kernel"), [(1, 3), (4, 8), (6, 2)])
def test_the_convolution_has_the_right_gradient(frames, kernel):
    torch.manual_seed(0)
    layer = CausalConvolution(3, 2, kernel, frames).double()

    def convolve(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    x = torch.randn(frames, 2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(convolve, (x, layer.weight))


@pytest.mark.parametrize("n", [16, 256, 1024])
@pytest.mark.parametrize("coupling", [0.0, 1.0, -5.0])
def test_the_fast_copula_equals_the_dense_one(n, coupling):
    torch.manual_seed(n)
    first = torch.randn(2, n, requires_grad=True)
    second = (coupling * first.detach() + torch.randn(2, n)).requires_grad_()
    fast, dense = log_copula_density(first, second), plain_dhd.dense_log_copula(first, second)
    torch.testing.assert_close(fast, dense, atol=2e-6, rtol=0)
    found, wanted = (torch.cat(torch.autograd.grad(x, (first, second))) for x in (fast, dense))
    assert (found - wanted).norm() < 0.005 * wanted.norm()


def test_the_copula_loss_alone_lowers_dependence():
    torch.manual_seed(0)
    first = torch.randn(8, 128)
    second = first + 0.5 * torch.randn(8, 128)

    def rank_correlation():
        ranks = torch.stack([first, second], 1).argsort().argsort().float()
        return torch.stack([torch.corrcoef(pair)[0, 1] for pair in ranks]).abs().mean()

    assert rank_correlation() > 0.8
    optimizer = torch.optim.Adam([first.requires_grad_(), second.requires_grad_()], lr=0.03)
    for _ in range(80):
        optimizer.zero_grad()
        log_copula_density(first, second).backward()
        optimizer.step()
    assert rank_correlation() < 0.1
