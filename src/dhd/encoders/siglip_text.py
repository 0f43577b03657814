"""SigLIP 2's text tower straight from its files, so that a first query need not wait.

Importing transformers and building its tokenizer take ten times as long as embedding a sentence.
It is used only where a stored probe shows that it computes what transformers did.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from dhd.encoders.backends import hf
from dhd.encoders.base import Encoder
from dhd.encoders.hub import downloaded_file
from dhd.encoders.identity import Identity, probes_differ
from dhd.encoders.probe import probe_text
from dhd.encoders.weights import digest_of

_PREFIX = "text_model."
_POSITIONS = "embeddings/position_embedding/weight"


def stored_text_tower(stored: Identity) -> Encoder | None:
    """The identity's text encoder, if it is one that can be loaded in this way."""
    name = stored.text_encoder
    with suppress(Exception):  # loading the whole model mends the fault, or explains it
        tower = (
            _load(name, stored.text_revision or None)
            if name.startswith("hf:") and stored.text_probe
            else None
        )
        if tower and digest_of(tower) == stored.text_weights:
            is_same = not probes_differ(stored.text_probe, probe_text(tower, name).values)
            return tower if is_same else None
    return None


def _load(name: str, revision: str | None) -> Encoder | None:
    folder = (
        hf.local_path(name)
        or downloaded_file([name[3:]], ["config.json"], revision=revision).parent
    )
    config, settings = (
        json.loads((folder / file).read_bytes())
        for file in ("config.json", "tokenizer_config.json")
    )
    # The first SigLIP's tokenizer rewrites text in ways that its files do not tell.
    if config["model_type"] != "siglip" or settings["tokenizer_class"] == "SiglipTokenizer":
        return None
    weights = folder / "model.safetensors"
    tower = _Tower(weights, config.get("text_config", {}))
    ids_of = _tokenizer(folder, settings, len(tower.get_buffer(_POSITIONS)))

    def tokenize(texts: list[str]) -> Tensor:
        return torch.tensor([ids_of(text) for text in texts])

    def encode_text(texts: list[str], device: Any) -> Tensor:
        return tower(tokenize(texts).to(device))

    return Encoder(model=tower, encode_text=encode_text, tokenize=tokenize, weight_files=[weights])


class _Tower(torch.nn.Module):
    """The file is mapped, so of the large table of tokens only the rows in use are read."""

    def __init__(self, weights: Path, config: dict[str, Any]) -> None:
        super().__init__()
        self._layers = config.get("num_hidden_layers", 12)
        self._heads = config.get("num_attention_heads", 12)
        self._eps = config.get("layer_norm_eps", 1e-6)
        with safe_open(weights, "pt") as file:
            for key in (key for key in list(file.keys()) if key.startswith(_PREFIX)):
                name = key.removeprefix(_PREFIX).replace(".", "/")  # a buffer's name has no dots
                self.register_buffer(name, file.get_tensor(key).float())

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, places) -> (texts, dim)"""
        run, table = self._run_layer, self.get_buffer("embeddings/token_embedding/weight")
        states = table[tokens] + self.get_buffer(_POSITIONS)
        for block in (f"encoder/layers/{number}" for number in range(self._layers)):
            normed = run(f"{block}/layer_norm1", states)
            projected = (run(f"{block}/self_attn/{x}_proj", normed) for x in "qkv")
            heads = (p.unflatten(2, (self._heads, -1)).transpose(1, 2) for p in projected)
            attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            states = states + run(f"{block}/self_attn/out_proj", attended)
            hidden = run(f"{block}/mlp/fc1", run(f"{block}/layer_norm2", states))
            states = states + run(f"{block}/mlp/fc2", functional.gelu(hidden, approximate="tanh"))
        return run("head", run("final_layer_norm", states[:, -1]))

    def _run_layer(self, name: str, inputs: Tensor) -> Tensor:
        weight, bias = self.get_buffer(f"{name}/weight"), self.get_buffer(f"{name}/bias")
        if weight.ndim == 1:
            return functional.layer_norm(inputs, weight.shape, weight, bias, self._eps)
        return functional.linear(inputs, weight, bias)


def _tokenizer(folder: Path, settings: dict[str, Any], places: int) -> Callable[[str], list[int]]:
    from sentencepiece import SentencePieceProcessor

    @cache
    def general() -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.enable_truncation(places)
        tokenizer.enable_padding(length=places, pad_id=tokenizer.token_to_id(settings["pad_token"]))
        return tokenizer

    # Gemma's own file loads in a tenth of the time. It differs only on tokens such as "<eos>".
    own, pieces = folder / "tokenizer.model", None
    if settings["tokenizer_class"] == "GemmaTokenizer" and own.is_file():
        pieces = SentencePieceProcessor(model_file=str(own))

    def tokenize(text: str) -> list[int]:
        text = text.lower() if settings.get("do_lower_case") else text
        if pieces is None or "<" in text:
            return general().encode(text).ids
        ids = [*pieces.encode(text)[: places - 1], pieces.eos_id()]
        return ids + [pieces.pad_id()] * (places - len(ids))

    return tokenize
