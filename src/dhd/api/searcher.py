"""The public `Searcher`."""

import os
from collections.abc import Iterable
from typing import Any

from dhd.api.keywords import with_keywords
from dhd.base.device import choose_device
from dhd.cache.layout import last_change
from dhd.cache.reader import FeatureCache
from dhd.encoders.base import Encoder
from dhd.encoders.stored import use_own_encoder
from dhd.search.engine import Engine
from dhd.search.request import SearchRequest
from dhd.search.results import Hits, IndexSummary


class Searcher:
    """Searches a cache by any sentence or by an example, with no labels and no training.

    Keep it between searches: it holds the text encoder and the index, and follows a growing cache.

    Args:
        cache: A `FeatureCache`, or its folder. Sentences need an image-text encoder's features.
        device: Where the encoders run: "cpu", "cuda" or "cuda:N". By default CUDA when present.
        encoder: If the features are from your own `dhd.Encoder`, that one.

    Example:
        ```python
        for hit in dhd.Searcher("cache").search("someone opens the fridge", top=3):
            print(hit.path, hit.start, hit.end)
        ```
    """

    def __init__(
        self,
        cache: FeatureCache | str | os.PathLike[str],
        *,
        device: str | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        cache = cache if isinstance(cache, FeatureCache) else FeatureCache(cache)
        self._device, self._folder = choose_device(device), cache.path.absolute()
        self._opened = last_change(self._folder), Engine(cache, self._device)
        if encoder is not None:
            use_own_encoder(cache.path, cache.identity, encoder)

    def __repr__(self) -> str:
        return f"Searcher({str(self._folder)!r})"

    @with_keywords(SearchRequest)
    def search(self, text: str | None = None, **options: Any) -> Hits:
        """Find the clips or, in a timeline, the moments that best match a sentence or an example.

        Args:
            text: Any sentence.
            **options: The flags of `dhd search`. An example may also be `(path, start, end)` or a
                row, and a flag that repeats takes a list. `marks` may be a DataFrame or dicts.

        Returns:
            A list with the best hits first, each with `path`, `start`, `end`, `score`, `row` and
                `probability`. Moments do not overlap. The list's `expected` is about how many
                right hits are not marked yet.
        """
        return self._engine().search(SearchRequest(text, **options))

    def search_many(self, texts: Iterable[str], **options: Any) -> list[Hits]:
        """Like `search` for each sentence, and quicker, since they are embedded together.

        Args:
            texts: The sentences.
            **options: As for `search`.

        Returns:
            For each sentence, its hits.
        """
        return self._engine().search_many(texts, options)

    def index(self, *, rebuild: bool = False) -> IndexSummary:
        """Store an index in the cache that makes `search` fast, or add what is new to it.

        Args:
            rebuild: Start afresh.

        Returns:
            The index's `path`, `clips`, `added`, `size_bytes` and `kind`.
        """
        return self._engine().update_index(rebuild=rebuild)

    def _engine(self) -> Engine:
        if (now := last_change(self._folder)) not in (self._opened[0], None):
            self._opened = now, Engine(FeatureCache(self._folder), self._device)
        return self._opened[1]
