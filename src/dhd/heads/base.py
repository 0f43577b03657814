"""The Head interface: tensors in, a loss and pair scores out.

Shapes: B clips, T frames, D features a frame, E text features, C conditions, O objects, P pairs.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class Words:
    """The N conditions, or the N objects, of a `Lexicon`, which describes the first three fields.

    `prompts` is (new words, E), as `Task.condition_prompts`, for a head that `reads_prompts`.
    """

    embeddings: Tensor
    trained_ids: Tensor
    base: int
    prompts: Tensor | None = None

    @classmethod
    def trained(cls, embeddings: Tensor) -> "Words":
        count = len(embeddings)
        return cls(embeddings, torch.arange(count, device=embeddings.device), count)

    def __len__(self) -> int:
        return len(self.embeddings)


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The conditions and objects whose pairs a head is asked to score.

    It differs from the training vocabulary for new words and for other data sets. `conditions`
    and `objects` each have a length N and:

    - `embeddings`: (N, text_dim) frozen text embeddings.
    - `trained_ids`: (N,) each word's index in the training vocabulary, or -1 for a new word.
    - `base`: how many words come before those that a user added for one query. Added words must
      not change the scores of the others, so keep them out of softmaxes and attention.

    Attributes:
        conditions: The verbs or attributes, in the order of the scores.
        objects: The objects, likewise.
        candidates: In a closed world, a boolean (conditions, objects) mask of the only pairs
            whose scores will be read. Otherwise None.
    """

    conditions: Words
    objects: Words
    candidates: Tensor | None = None

    @property
    def base(self) -> tuple[int, int]:
        """The `base` of the conditions and of the objects."""
        return self.conditions.base, self.objects.base


@dataclass(frozen=True, eq=False)
class Task:
    """The sizes and the vocabulary of the training data, which dhd passes to a head's `__init__`.

    Attributes:
        samples: The number of training clips.
        frames: Time steps in a clip's features; 1 for images.
        dim: Features in a time step.
        aligned: Whether frame and text embeddings share one space, as CLIP's do.
        condition_embeddings: (conditions, text_dim) frozen text embeddings.
        object_embeddings: (objects, text_dim) the same for the objects.
        seen: A boolean (conditions, objects) mask of the pairs that occur in training.
        prompted: A mask of the pairs that have a row, in row-major order, in `pair_embeddings`.
        pair_embeddings: (pairs, text_dim) embedded pair prompts, for the zero-shot head.
        condition_prompts: (conditions, text_dim) each word embedded within sentences, for the
            built-in heads that compare text with frames.
        object_prompts: (objects, text_dim) the same for the objects.
        grid: N, where each time step also has N x N cells of local features; else 0. `defaults`
            sees the cache's N, and `__init__` sees it only if the head `needs_grid`.
    """

    samples: int
    frames: int
    dim: int
    aligned: bool
    condition_embeddings: Tensor
    object_embeddings: Tensor
    seen: Tensor
    prompted: Tensor | None = None
    pair_embeddings: Tensor | None = None
    condition_prompts: Tensor | None = None
    object_prompts: Tensor | None = None
    grid: int = 0

    @property
    def text_dim(self) -> int:
        """The length of a text embedding."""
        return self.condition_embeddings.shape[1]


class Factors(NamedTuple):
    """Pair scores in low-rank form, as `Head.factors` returns them.

    Clip b's score for the pair (c, o) is `log sum_r exp(condition[b, r, c] + object[b, r, o])`.

    Attributes:
        condition: (clips, rank, conditions)
        object: (clips, rank, objects)

    Example:
        Two independent classifiers, `log p(c) + log p(o)`, have rank 1:

        ```python
        dhd.Factors(log_p_condition[:, None], log_p_object[:, None])
        ```
    """

    condition: Tensor
    object: Tensor

    def grid(self) -> Tensor:
        """(B, C, O) the score of every pair."""
        return _add_terms(self.condition[..., :, None], self.object[..., None, :])

    def pairs(self, condition: Tensor, object: Tensor) -> Tensor:
        """(B, P) scores of the pairs that two (P,) index tensors list."""
        shape = (*self.condition.shape[:2], -1)
        return _add_terms(
            self.condition.gather(2, condition.expand(shape)),
            self.object.gather(2, object.expand(shape)),
        )


def _add_terms(condition: Tensor, object: Tensor) -> Tensor:
    total = condition[:, 0] + object[:, 0]
    for r in range(1, condition.shape[1]):
        total = torch.logaddexp(total, condition[:, r] + object[:, r])
    return total


class Head(nn.Module):
    """The base class of a model over cached features. Define `loss`, and `scores` or `factors`.

    Give `dhd.fit` the class, which it builds as `MyHead(task, options)`. A run stores only the
    state dict, so make every parameter and buffer in `__init__`.

    Shapes are in B clips, T frames, D features a frame, C conditions, O objects and P pairs. In
    every method, `features` is float32 (B, T, D), and `words` is what `encode_words` returned: by
    default a `dhd.Lexicon`. Scores are on a log scale, because calibration adds a bias to them.

    Args:
        task: The sizes and the vocabulary of the training data.
        options: An instance of the class's `Options`, with the user's settings.

    Attributes:
        Options: A dataclass of your own, whose fields become config keys. Each has a number, a
            boolean or a string as its default.
        options: The instance that `__init__` was given.
        lexicon: The training vocabulary, on the head's device.
        seen: A boolean (C, O) mask of the training pairs, on the head's device.
        has_pair_embeddings: Set it to True in the class if `clip_vectors` times `query_vectors`
            is the pair score itself.

    Example:
        ```python
        class MyHead(dhd.Head):
            def __init__(self, task, options):
                super().__init__(task, options)
                self.project = torch.nn.Linear(task.dim, task.text_dim)

            def scores(self, features, words):
                clips = self.project(features.mean(1))
                condition = clips @ words.conditions.embeddings.T
                object = clips @ words.objects.embeddings.T
                return condition[:, :, None] + object[:, None, :]

            def loss(self, features, condition, object):
                scores = self.scores(features, self.lexicon)
                pair = condition * scores.shape[2] + object
                return torch.nn.functional.cross_entropy(scores.flatten(1), pair)


        run = dhd.fit("cache", "run", head=MyHead)
        ```
    """

    @dataclass(frozen=True)
    class Options:
        """Replace this with a dataclass of your own: its fields become config keys."""

    needs_pair_prompts: ClassVar[bool] = False
    """Ask for `Task.pair_embeddings`."""
    has_pair_embeddings: ClassVar[bool] = False
    """Whether `clip_vectors` times `query_vectors` is the pair score itself."""

    condition_embeddings: Tensor
    object_embeddings: Tensor
    seen: Tensor

    def __init__(self, task: Task, options: Any) -> None:
        super().__init__()
        self.options = options
        self.__dim = task.dim
        self.reads_prompts = task.condition_prompts is not None
        for name in ("condition_embeddings", "object_embeddings", "seen"):
            self.register_buffer(name, getattr(task, name), persistent=False)

    @property
    def lexicon(self) -> Lexicon:
        """The training vocabulary."""
        return Lexicon(
            Words.trained(self.condition_embeddings), Words.trained(self.object_embeddings)
        )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        """Config values that suit this head on this data, such as `{"epochs": 10}`.

        The user's settings override them.
        """
        return {}

    @classmethod
    def needs_sentences(cls, options: Any) -> bool:
        """Ask, on an aligned cache, for `Task.condition_prompts` and `Task.object_prompts`."""
        return False

    @classmethod
    def needs_grid(cls, options: Any) -> bool:
        """Return True to get the local features of `dhd extract --grid`, by `split_grid`."""
        return False

    def split_grid(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The `features` of a head that `needs_grid`, as frames and their cells.

        Returns:
            The (B, T, D) features that other heads get, and (B, T, N x N, D) cells, row by row.
        """
        steps = features.unflatten(2, (-1, self.__dim))
        return steps[:, :, 0], steps[:, :, 1:]

    def calibrate(self, features: Tensor, condition: Tensor, object: Tensor) -> None:
        """Take statistics, once, before the first step. Keep them in buffers.

        The arguments are those of `loss`, for the training set or a random 256 MB of it.
        """

    def fit_closed_form(self, batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Learn what needs no gradient, after `calibrate`, from every training clip once."""

    def fit_to_validation(self, batches: Iterable[Tensor], pairs: Tensor, listed: Tensor) -> None:
        """Choose a few weights after the last epoch, from val clips and their (N,) true pairs.

        `listed` is the (C, O) mask of the val split's pairs.
        """

    def loss(
        self, features: Tensor, condition: Tensor, object: Tensor
    ) -> Tensor | Mapping[str, Tensor]:
        """A batch's mean loss, as a scalar tensor. The (B,) labels index `self.lexicon`.

        Or a mapping of named scalars, each with its weight applied. Their sum is minimised, and
        the history and the report show each.
        """
        raise NotImplementedError(f"{type(self).__name__} must define loss().")

    def encode_words(self, lexicon: Lexicon) -> Any:
        """Do the work that depends on the words alone, once for many batches.

        The result becomes the `words` of the other methods.
        """
        return lexicon

    def factors(self, features: Tensor, words: Any) -> Factors | None:
        """The pair scores as factors, which lets evaluation and prediction skip the grid."""
        return None

    def scores(self, features: Tensor, words: Any) -> Tensor:
        """(B, C, O) the score of every pair of `words`."""
        factors = self.factors(features, words)
        if factors is None:
            raise NotImplementedError(f"{type(self).__name__} must define scores() or factors().")
        return factors.grid()

    def pair_scores(
        self, features: Tensor, words: Any, condition: Tensor, object: Tensor
    ) -> Tensor:
        """(B, P) `scores` at the pairs that two (P,) index tensors list.

        Override it where that is cheaper than the grid.
        """
        factors = self.factors(features, words)
        if factors is not None:
            return factors.pairs(condition, object)
        first = self.scores(features[:1], words)
        chunks = features[1:].split(max(1, GRID_ELEMENTS // first.numel()))
        rest = [self.scores(chunk, words)[:, condition, object] for chunk in chunks if len(chunk)]
        return torch.cat([first[:, condition, object], *rest])

    def clip_vectors(self, features: Tensor, words: Any) -> Tensor | None:
        """(B, V) vectors whose product with `query_vectors` ranks clips about as `scores` does.

        Search indexes store them, so they must not depend on added words. None, the default,
        says that the head has none.
        """
        return None

    def vectors_and_factors(
        self, features: Tensor, words: Any
    ) -> tuple[Tensor | None, Factors | None]:
        """`clip_vectors` and `factors`, for an index. Built-in heads share their work here."""
        return self.clip_vectors(features, words), self.factors(features, words)

    def query_vectors(self, words: Any, condition: Tensor | None, object: Tensor | None) -> Tensor:
        """(P, V) vectors for (P,) listed pairs or, when one side is None, single primitives."""
        raise NotImplementedError(f"{type(self).__name__} must define query_vectors().")


GRID_ELEMENTS = 1 << 22
"""How many dense pair scores to hold at once."""


def total_loss(loss: Tensor | Mapping[str, Tensor]) -> Tensor:
    return torch.stack(list(loss.values())).sum() if isinstance(loss, Mapping) else loss
