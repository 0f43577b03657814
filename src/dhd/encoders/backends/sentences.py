"""sentence-transformers models, by hub name or folder."""

import os
from math import inf
from pathlib import Path
from typing import Any

from dhd.base.quiet import quiet_transformers
from dhd.encoders.backends import as_folder
from dhd.encoders.base import Encoder
from dhd.encoders.hub import check_tokenizer, downloaded_file
from dhd.encoders.weights import USUAL_FILES, find_weights

WEIGHT_FILES = USUAL_FILES
HAS_CLIP_ENCODERS = False

local_path = as_folder


def name_at(name: str, path: Path) -> str:
    return str(path)


def load(name: str, revision: str | None) -> Encoder:
    from huggingface_hub import is_offline_mode
    from sentence_transformers import SentenceTransformer

    folder = local_path(name)
    files = folder and find_weights(folder, WEIGHT_FILES)
    with quiet_transformers():
        model = SentenceTransformer(
            str(folder or name),
            device="cpu",
            revision=revision,
            local_files_only=is_offline_mode(),  # or it warns that it cannot reach the hub
        )
    check_tokenizer(getattr(model, "tokenizer", None))
    preprocess = getattr(model, "preprocess", None) or model.tokenize  # its earlier name
    has_limit = (model.max_seq_length or inf) < inf

    def encode_text(texts: list[str], device: Any) -> Any:
        return model.encode(
            texts,
            batch_size=len(texts),
            convert_to_tensor=True,
            show_progress_bar=False,
            device=str(device),
        )

    return Encoder(
        model=model,
        encode_text=encode_text,
        tokenize=(lambda texts: preprocess(texts)["input_ids"]) if has_limit else None,
        weight_files=files or _downloaded(name, revision),
    )


def _downloaded(name: str, revision: str | None) -> list[Path]:
    from huggingface_hub import try_to_load_from_cache

    repositories = [name] if "/" in name else [name, f"sentence-transformers/{name}"]  # shorthand
    where = {"revision": revision, "cache_dir": os.environ.get("SENTENCE_TRANSFORMERS_HOME")}
    # Offline, the library takes a file that was never asked for as absent, and pools another way.
    if all(try_to_load_from_cache(r, "modules.json", **where) is None for r in repositories):
        raise FileNotFoundError("modules.json is not in the hub's cache")
    found = downloaded_file(repositories, ["config.json", "modules.json"], **where)
    return find_weights(found.parent, WEIGHT_FILES)
