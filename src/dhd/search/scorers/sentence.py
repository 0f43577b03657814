"""Any sentence, where features and text share a space."""

from dhd.search.centred import sentence_vectors
from dhd.search.request import SearchRequest
from dhd.search.scorers.base import Context
from dhd.search.scorers.cosine import Cosine
from dhd.search.words.checks import clean_phrase


class Sentence(Cosine):
    """The cosine to the sentence's embedding."""

    options = ("text",)

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        assert request.text is not None
        (self.vector,) = sentence_vectors(
            context.cache, [clean_phrase(request.text)], context.device
        )
