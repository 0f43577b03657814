"""SigLIP 2's text tower straight from its files, so that a first query need not wait.

Importing transformers and building its tokenizer take ten times as long as embedding a sentence.
Use it only where a stored probe shows that it computes what transformers did.
"""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from dhd.encoders.backends import hf
from dhd.encoders.base import Encoder
from dhd.encoders.weights import downloaded_file

_PREFIX = "text_model."


def load_text_tower(name: str) -> Encoder | None:
    """None for any other model. Raises whatever incomplete files cause."""
    if not name.startswith("hf:"):
        return None
    folder = hf.local_path(name) or downloaded_file([name[3:]], ["config.json"]).parent
    config, settings = (
        json.loads((folder / file).read_bytes())
        for file in ("config.json", "tokenizer_config.json")
    )
    # The first SigLIP's tokenizer rewrites text in ways that its files do not tell.
    if config["model_type"] != "siglip" or settings["tokenizer_class"] == "SiglipTokenizer":
        return None
    weights = folder / "model.safetensors"
    tower = _Tower(weights, config.get("text_config", {}))
    tokenize = _tokenizer(folder, settings, len(tower.part("embeddings.position_embedding")[0]))

    def encode_text(texts: list[str], device: Any) -> Tensor:
        return tower(torch.tensor([tokenize(text) for text in texts], device=device))

    return Encoder(model=tower, encode_text=encode_text, weight_files=[weights])


class _Tower(torch.nn.Module):
    """The file is mapped, so of the large table of tokens only the rows in use are read."""

    def __init__(self, weights: Path, config: dict[str, Any]) -> None:
        super().__init__()
        self._layers = config.get("num_hidden_layers", 12)
        self._heads = config.get("num_attention_heads", 12)
        self._eps = config.get("layer_norm_eps", 1e-6)
        with safe_open(weights, "pt") as file:
            for key in (key for key in list(file.keys()) if key.startswith(_PREFIX)):
                name = key.removeprefix(_PREFIX).replace(".", "/")
                self.register_buffer(name, file.get_tensor(key).float())

    def part(self, name: str) -> tuple[Any, Any]:
        """A layer's weight and bias."""
        name = name.replace(".", "/")
        return self._buffers[f"{name}/weight"], self._buffers.get(f"{name}/bias")

    def forward(self, tokens: Tensor) -> Tensor:
        """(texts, places) -> (texts, dim)"""
        states = self.part("embeddings.token_embedding")[0][tokens]
        states = states + self.part("embeddings.position_embedding")[0]
        for number in range(self._layers):
            apply = partial(self._apply_layer, f"encoder.layers.{number}.")
            normed = apply("layer_norm1", states)
            heads = (
                apply(f"self_attn.{x}_proj", normed).unflatten(2, (self._heads, -1)) for x in "qkv"
            )
            attended = functional.scaled_dot_product_attention(*(h.transpose(1, 2) for h in heads))
            states = states + apply("self_attn.out_proj", attended.transpose(1, 2).flatten(2))
            hidden = apply("mlp.fc1", apply("layer_norm2", states))
            states = states + apply("mlp.fc2", functional.gelu(hidden, approximate="tanh"))
        return self._apply_layer(
            "", "head", self._apply_layer("", "final_layer_norm", states[:, -1])
        )

    def _apply_layer(self, prefix: str, name: str, inputs: Tensor) -> Tensor:
        weight, bias = self.part(prefix + name)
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
