"""Each library's own documented way to embed frames and text. Nothing here comes from dhd."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch


class Reference(NamedTuple):
    clip: Callable | None
    """A clip's PIL frames -> (time steps, dim). X-CLIP's gives one step, the mean of ours."""
    texts: Callable | None
    """Strings -> (texts, dim)."""


def reference(name):
    if name.startswith("hf:"):
        clip, texts = _transformers(name.removeprefix("hf:"))
    elif name.startswith("timm:"):
        clip, texts = _timm(name.removeprefix("timm:")), None
    elif ":" in name:
        clip, texts = _open_clip(name)
    else:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(name, device="cpu")
        clip, texts = None, lambda given: model.encode(given, convert_to_tensor=True)
    return Reference(*(call and torch.no_grad()(call) for call in (clip, texts)))


def _open_clip(name):
    import open_clip

    name, tag = (name, None) if name.startswith(("local-dir:", "hf-hub:")) else name.split(":", 1)
    model, _, transform = open_clip.create_model_and_transforms(name, tag)
    model, tokenize = model.eval(), open_clip.get_tokenizer(name)
    return (
        lambda frames: model.encode_image(torch.stack([transform(frame) for frame in frames])),
        lambda texts: model.encode_text(tokenize(texts)),
    )


def _timm(name):
    import timm

    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda frames: model(torch.stack([transform(frame) for frame in frames]))


def _transformers(source):
    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer, AutoVideoProcessor

    model = AutoModel.from_pretrained(source).eval()
    kind = model.config.model_type
    loader = AutoVideoProcessor if kind == "vjepa2" else AutoImageProcessor
    processor = loader.from_pretrained(source)
    tokenizer = hasattr(model, "get_text_features") and AutoTokenizer.from_pretrained(source)

    def clip(frames):
        inputs = processor(np.stack(frames) if kind == "vjepa2" else frames, return_tensors="pt")
        if kind == "xclip":
            return model.get_video_features(**inputs).pooler_output
        if kind in ("vjepa2", "videomae"):
            options = {"skip_predictor": True} if kind == "vjepa2" else {}
            (tokens,) = model(**inputs, **options).last_hidden_state
            return torch.stack([step.mean(0) for step in tokens.chunk(len(frames) // 2)])
        if tokenizer:
            return model.get_image_features(**inputs).pooler_output
        return model(**inputs).last_hidden_state[:, 0]

    def texts(given):
        options = {"padding": True}
        if kind == "siglip":  # as its documentation asks
            length = model.config.text_config.max_position_embeddings
            given = [text.lower() for text in given]
            options = {"padding": "max_length", "max_length": length}
        tokens = tokenizer(given, return_tensors="pt", **options)
        return model.get_text_features(**tokens).pooler_output

    return clip, texts if tokenizer else None
