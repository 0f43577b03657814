"""Stored text embeddings. Each extraction that meets new words adds a file."""

from pathlib import Path

import numpy as np

from dhd.base.errors import DhdError
from dhd.cache import checksummed_hdf5
from dhd.cache.layout import TEXT
from dhd.encoders.identity import TEXT_KINDS, TextEmbeddings
from dhd.manifest.prompts import ANY_FOOTAGE, Prompter
from dhd.manifest.rows import Rows
from dhd.manifest.vocabulary import Vocabulary


def read_text(cache: Path) -> TextEmbeddings:
    found: TextEmbeddings = {kind: {} for kind in TEXT_KINDS}
    for path in checksummed_hdf5.list_files(cache / TEXT):
        stored = checksummed_hdf5.read(path)
        for kind in TEXT_KINDS:
            if texts := stored.get(f"{kind}/text"):
                found[kind].update(zip(texts, stored[f"{kind}/embedding"], strict=True))
    return found


def add_text(cache: Path, embeddings: TextEmbeddings) -> Path | None:
    stored: dict[str, object] = {}
    for kind, vectors in embeddings.items():
        if vectors:
            matrix = np.array(list(vectors.values()), np.float32)
            if not np.isfinite(matrix).all():
                raise DhdError(f"The {kind} embeddings hold NaN or infinity.")
            stored |= {f"{kind}/text": list(vectors), f"{kind}/embedding": matrix}
    return checksummed_hdf5.add(cache / TEXT, stored) if stored else None


def texts_of(rows: Rows, *, with_pairs: bool, sentences: bool = True) -> dict[str, list[str]]:
    """The texts that training on these rows will ask for, by kind."""
    pairs = set(zip(rows.condition, rows.object, strict=True)).union(*rows.pairs.values())
    texts = {
        "condition": sorted({c for c, _ in pairs if c}),
        "object": sorted({o for _, o in pairs if o}),
        "pair": sorted({f"{c} {o}" for c, o in pairs if c and o and with_pairs}),
    }
    if sentences and texts["pair"]:
        prompter = Prompter(Vocabulary.of_pairs(filter(all, pairs)))
        for kind in ("condition", "object"):
            texts["pair"] += prompter.sentences(kind, texts[kind])
        texts["pair"] += [prompter.pair(*pair) for pair in sorted(filter(all, pairs))]
        texts["pair"] += ANY_FOOTAGE
    return texts


def texts_to_add(cache: Path, rows: Rows, *, with_pairs: bool) -> dict[str, list[str]]:
    """None if only sentences are missing: an earlier release's cache is whole without them."""
    stored = read_text(cache)

    def missing(sentences: bool) -> dict[str, list[str]]:
        return {
            kind: new
            for kind, texts in texts_of(rows, with_pairs=with_pairs, sentences=sentences).items()
            if (new := [text for text in texts if text not in stored[kind]])
        }

    return missing(sentences=False) and missing(sentences=True)
