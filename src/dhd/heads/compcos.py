"""CompCos (Mancini et al., 2021): scaled cosine between a clip and a composed pair embedding."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import normalize

from dhd.base.settings import setting
from dhd.heads.base import Lexicon, Task
from dhd.heads.composed import ComposedHead, ComposedPairs
from dhd.heads.layers import (
    ClipDropout,
    SeenPairs,
    Standardize,
    TunedWords,
    mean_and_slope,
    normed_mlp,
)


class CompCos(ComposedHead):
    """`scale * cos(MLP(clip), W [condition, object])`, trained over the seen pairs.

    It was built for images. On video it also gets each feature's slope, so that it sees order.
    """

    @dataclass(frozen=True)
    class Options:
        width: int = setting(512, least=1, most=8192)
        dropout: float = setting(0.5, least=0, below=1)
        input_dropout: float = setting(0.3, least=0, below=1)
        scale: float = setting(20.0, above=0)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        n = options.width
        self.standardize = Standardize(task.dim)
        self.input_dropout = ClipDropout(options.input_dropout)
        self.mlp = normed_mlp(task.dim * min(task.frames, 2), n, n, options.dropout)
        self.conditions = TunedWords(task.condition_embeddings)
        self.objects = TunedWords(task.object_embeddings)
        # One linear map of the two concatenated word vectors, kept as its two halves.
        self.from_condition = nn.Linear(task.text_dim, n)
        self.from_object = nn.Linear(task.text_dim, n, bias=False)
        self.seen_pairs = SeenPairs(task.seen)

    def encode_words(self, lexicon: Lexicon) -> ComposedPairs:
        conditions, objects = self.conditions(lexicon.conditions), self.objects(lexicon.objects)
        return ComposedPairs(
            self.from_condition(conditions), self.from_object(objects), lexicon.base
        )

    def clip_vectors(self, features: Tensor, words: ComposedPairs) -> Tensor:
        """(B, T, D) -> (B, n) of length `scale`."""
        summary = mean_and_slope(self.input_dropout(self.standardize(features)))
        return self.options.scale * normalize(self.mlp(summary), dim=1)

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> Tensor:
        pairs, words = self.seen_pairs, self.encode_words(self.lexicon)
        logits = self.pair_scores(features, words, pairs.condition, pairs.object)
        return pairs.cross_entropy(logits, condition, object)
