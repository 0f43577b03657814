"""Any sentence, where features and text share a space."""

from dhd.search.centred import sentence_vectors
from dhd.search.context import Context
from dhd.search.request import SearchRequest
from dhd.search.scorers.cosine import Cosine
from dhd.search.words.checks import clean_phrase


class Sentence(Cosine):
    """The cosine to the sentence's embedding. A run adds what it knows to it."""

    options = ("text", "condition", "object")
    has_seen_it = False

    @classmethod
    def applies(cls, context: Context, request: SearchRequest) -> bool:
        if context.run is None:
            return request.condition is None and request.object is None
        return context.query_words(request).has_sentence

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        vector = None if context.run is None else context.query_words(request).sentence
        if vector is None:
            assert request.text is not None
            (vector,) = sentence_vectors(
                context.cache, [clean_phrase(request.text)], context.device
            )
        self.vector = vector
