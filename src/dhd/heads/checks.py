"""Checks of a user's head, so that its mistakes give an error and not a wrong figure."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.heads.base import Factors, Head, Lexicon, Words, total_loss

PROBE_CLIPS = 4
_PROBE_PAIRS = 256
_TOLERANCE = 0.02  # of the scores' spread: far above what devices differ by


def check_before_training(
    build: Callable[[], Head], sample: tuple[Tensor, Tensor, Tensor], batch_size: int
) -> None:
    """Try throwaway copies of a head on a `sample` of features, conditions and objects."""
    head = build()
    with torch.no_grad():
        head.calibrate(*sample)
    features, condition, object = (part[:batch_size] for part in sample)
    if any(p.requires_grad for p in head.parameters()):
        _check_loss(head, features.clone(), condition, object)
    _check_reloading(head, build(), features[:2])


def _check_loss(head: Head, features: Tensor, condition: Tensor, object: Tensor) -> None:
    name = type(head).__name__
    if type(head).loss is Head.loss:
        raise DhdError(f"The head {name} has weights to train, so it must define loss().")
    loss = head.loss(features, condition, object)
    terms = loss if isinstance(loss, Mapping) else {"": loss}
    are_scalars = all(
        isinstance(key, str) and isinstance(term, Tensor) and term.ndim == 0
        for key, term in terms.items()
    )
    if not (terms and are_scalars and total_loss(loss).requires_grad):
        raise DhdError(
            f"{name}.loss must return the batch's mean loss, as a tensor with no axes that has a "
            "gradient, or a dict of such terms by name. Use .mean(), and neither .item() nor "
            ".detach()."
        )


def _check_reloading(head: Head, fresh: Head, features: Tensor) -> None:
    """A run stores only the state dict, so anything else would be lost without a sign."""
    name = type(head).__name__
    try:
        fresh.load_state_dict(head.state_dict())
    except RuntimeError as error:
        raise DhdError(
            f"A new {name} cannot load the weights of a used one: {' '.join(str(error).split())} "
            "Make every parameter and buffer in __init__, with its final shape."
        ) from error
    before, after = (checked_scores(h.eval(), h.lexicon, features.clone()) for h in (head, fresh))
    if not torch.allclose(before, after, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise DhdError(
            f"{name} would give other scores once saved and opened again. Keep layers in "
            "nn.ModuleList rather than a list, keep other tensors with register_buffer, "
            "and draw random numbers only if self.training."
        )


@torch.no_grad()
def checked_scores(head: Head, lexicon: Lexicon, features: Tensor, cure: str = "") -> Tensor:
    """`head.scores`. Evaluation indexes into them, so a wrong shape could pass unnoticed."""
    name, words = type(head).__name__, head.encode_words(lexicon)
    clips, conditions, objects = len(features), len(lexicon.conditions), len(lexicon.objects)
    if (factors := head.factors(features, words)) is not None:
        found = [_shape(side) for side in factors] if isinstance(factors, Factors) else []
        rank = found[0][1:2] if found else ()
        if found != [(clips, *rank, conditions), (clips, *rank, objects)]:
            raise DhdError(
                f"{name}.factors must return dhd.Factors of shapes ({clips}, rank, {conditions}) "
                f"and ({clips}, rank, {objects}), not {found or type(factors).__name__}.{cure}"
            )
    scores = head.scores(features, words)
    if _shape(scores) != (clips, conditions, objects):
        raise DhdError(
            f"{name}.scores must return a tensor of shape (clips, conditions, objects), here "
            f"{clips, conditions, objects}, not {_shape(scores) or type(scores).__name__}.{cure}"
        )
    return scores


def check_follows_lexicon(head: Head, lexicon: Lexicon, features: Tensor) -> None:
    """Refuse a head with a fixed list of words, even if `lexicon` has as many by chance."""
    cure = " To work on another vocabulary, it must score the words that it is given."
    longer = Lexicon(_first_repeated(lexicon.conditions), _first_repeated(lexicon.objects))
    for words in (lexicon, longer):
        checked_scores(head, words, features, cure)


@torch.no_grad()
def probe_scores(head: Head, features: Tensor) -> Tensor:
    """(clips, pairs) for some of the training pairs."""
    device = head.seen.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        words, pairs = head.eval().encode_words(head.lexicon), head.seen.nonzero()[:_PROBE_PAIRS]
        return head.pair_scores(features.to(device).float(), words, *pairs.T).float().cpu()


def scores_as_before(head: Head, features: Tensor, scores: Tensor) -> bool:
    """Scores tell what source cannot: a changed global, notebook cell or library."""
    spread = float(scores[scores.isfinite()].std(correction=0).nan_to_num())
    found = probe_scores(head, features)
    return torch.allclose(found, scores, rtol=1e-4, atol=_TOLERANCE * spread, equal_nan=True)


def _first_repeated(words: Words) -> Words:
    order = [*range(len(words)), 0]
    return Words(words.embeddings[order], words.trained_ids[order], len(order))


def _shape(value: object) -> tuple[int, ...]:
    return tuple(value.shape) if isinstance(value, Tensor) else ()
