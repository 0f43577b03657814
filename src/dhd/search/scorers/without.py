"""What the hits should not be."""

import torch
from torch.nn.functional import normalize

from dhd.search.centred import sentence_vectors
from dhd.search.context import Context
from dhd.search.examples import example_features
from dhd.search.request import SearchRequest, several
from dhd.search.scorers.cosine import Cosine
from dhd.search.words.checks import clean_phrase


class Without(Cosine):
    """The opposite of the cosine to some sentences and examples."""

    options = ("without", "unlike")
    weight = 0.5
    has_seen_it = False

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        examples = (example_features(context, like).cpu() for like in several(request.unlike))
        vectors = [context.vectors.embed(features) for features in examples]
        if sentences := list(map(clean_phrase, several(request.without))):
            vectors.append(sentence_vectors(context.cache, sentences, context.device))
        # Pictures and sentences have cosines of different sizes.
        spreads = (context.vectors.sample @ torch.cat(vectors).T).square().mean(0).sqrt()
        self.vector = -normalize((1 / spreads.clamp_min(1e-6)) @ torch.cat(vectors), dim=0)
