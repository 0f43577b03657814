"""transformers models: `hf:REPOSITORY` or `hf:FOLDER`. Code in a repository is never run."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dhd.base.errors import DhdError, explained, some
from dhd.base.quiet import quiet_transformers
from dhd.encoders.backends import as_folder
from dhd.encoders.base import Encoder
from dhd.encoders.hub import check_tokenizer, disk_first, downloaded_file
from dhd.encoders.weights import find_weights
from dhd.media.preprocessing import Preprocessing

WEIGHT_FILES = (
    "model.safetensors",
    "model-*.safetensors",
    "pytorch_model.bin",
    "pytorch_model-*.bin",
)
HAS_CLIP_ENCODERS = True

_UNUSED_WEIGHTS = ("predictor.", "pooler.", "embeddings.mask_token")
_Encode = Callable[[Any, int], tuple[Any, Any]]
"""As `Encoder.encode_grid`, but a grid of size 0 is not computed."""


def local_path(name: str) -> Path | None:
    return as_folder(name.removeprefix("hf:"))


def name_at(name: str, path: Path) -> str:
    return f"hf:{path}"


def load(name: str, revision: str | None) -> Encoder:
    import torch
    from transformers import AutoModel

    folder = local_path(name)
    files = folder and find_weights(folder, WEIGHT_FILES)
    source = str(folder or name.removeprefix("hf:"))
    model, report = _pretrained(
        AutoModel, source, revision, dtype=torch.float32, output_loading_info=True
    )
    if not files:
        snapshot = downloaded_file([source], ["config.json"], revision=revision).parent
        files, revision = find_weights(snapshot, WEIGHT_FILES), snapshot.name
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not key.startswith(_UNUSED_WEIGHTS)]:
        raise DhdError(
            f"{name} lacks the weights {some(needed, 3)}, and dhd never runs on random ones. "
            "Give a complete model."
        )
    has_pooler = not any(key.startswith("pooler.") for key in missing)
    encode, frames = _pixel_encoder(model, has_pooler)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    tokenize = _tokenizer(source, revision, model) if hasattr(model, "get_text_features") else None

    def encode_text(texts: list[str], device: Any) -> Any:
        assert tokenize
        return model.get_text_features(**tokenize(texts).to(device)).pooler_output

    return Encoder(
        model=model,
        preprocessing=_preprocessing(name, source, revision, model.config.model_type),
        encode_pixels=lambda pixels: encode(pixels, 0)[0],
        encode_grid=encode,
        frames=frames,
        encode_text=encode_text if tokenize else None,
        tokenize=tokenize and (lambda texts: tokenize(texts)["input_ids"]),
        weight_files=files,
    )


def _pretrained(kind: Any, source: str, revision: str | None, **options: Any) -> Any:
    with quiet_transformers(errors_only=True):
        return kind.from_pretrained(source, revision=revision, trust_remote_code=False, **options)


def _pixel_encoder(model: Any, has_pooler: bool) -> tuple[_Encode, int | None]:
    """The function from pixels to features, and the usual number of frames if it takes clips."""
    config = model.config
    if config.model_type == "xclip":
        return partial(_xclip_steps, model), config.vision_config.num_frames
    if config.model_type == "vjepa2":
        return partial(_tubelet_steps, model.encoder, config.tubelet_size), config.frames_per_clip
    if config.model_type == "videomae":
        return partial(_tubelet_steps, model, config.tubelet_size), config.num_frames
    if hasattr(model, "get_image_features"):
        return partial(_image_tower, model), None
    return partial(_backbone, model, has_pooler), None


def _image_tower(model: Any, pixels: Any, grid: int) -> tuple[Any, Any]:
    def project(cells: Any) -> Any:
        if hasattr(model.vision_model, "head"):  # SigLIP's attention, to one cell alone
            return model.vision_model.head(cells[:, None])
        return model.visual_projection(model.vision_model.post_layernorm(cells))

    output = model.get_image_features(pixel_values=pixels)
    return output.pooler_output, grid and _cells(output.last_hidden_state, pixels, grid, project)


def _backbone(model: Any, has_pooler: bool, pixels: Any, grid: int) -> tuple[Any, Any]:
    output = model(pixel_values=pixels)
    tokens = output.last_hidden_state

    def finish(cells: Any) -> Any:
        if tokens.ndim == 4:  # ConvNeXt normalises after pooling
            return model.layernorm(cells) if hasattr(model, "layernorm") else cells
        is_learned = has_pooler and any(n.startswith("pooler.") for n in model.state_dict())
        return model.pooler(cells[:, None].expand(-1, 2, -1)) if is_learned else cells

    # A classifier's checkpoint has no pooler: it reads the class token.
    features = output.pooler_output.flatten(1) if has_pooler else tokens[:, 0]
    return features, grid and _cells(tokens, pixels, grid, finish)


def _xclip_steps(model: Any, clips: Any, grid: int) -> tuple[Any, Any]:
    """A step for each frame. Their mean is what `get_video_features` returns."""
    batch, frames = clips.shape[:2]

    def across_time(cells: Any) -> Any:
        projected = model.visual_projection(model.vision_model.post_layernorm(cells))
        by_cell = projected.unflatten(0, (batch, frames, -1)).transpose(1, 2)
        return model.mit(by_cell.flatten(0, 1))[0].view_as(by_cell).transpose(1, 2).flatten(0, 2)

    output = model.vision_model(pixel_values=clips.flatten(0, 1))
    steps = model.mit(model.visual_projection(output.pooler_output).unflatten(0, (batch, -1)))[0]
    if not grid:
        return steps, None
    cells = _cells(output.last_hidden_state, clips, grid, across_time)
    return steps, cells.unflatten(0, (batch, -1))


def _tubelet_steps(model: Any, tubelet_size: int, clips: Any, grid: int) -> tuple[Any, Any]:
    """A step for each tubelet of frames: the mean of its tokens."""
    steps, left_over = divmod(clips.shape[1], tubelet_size)
    if left_over:
        raise ValueError(f"it takes frames in groups of {tubelet_size}")
    tokens = model(clips).last_hidden_state.unflatten(1, (steps, -1))
    cells = grid and _cells(tokens.flatten(0, 1), clips, grid).unflatten(0, (-1, steps))
    return tokens.mean(2), cells


def _cells(tokens: Any, pixels: Any, grid: int, *finish: Callable[[Any], Any]) -> Any:
    from dhd.encoders.grid import pool_cells, token_map

    return pool_cells(token_map(tokens, pixels) if tokens.ndim == 3 else tokens, grid, *finish)


def _tokenizer(source: str, revision: str | None, model: Any) -> Callable[[list[str]], Any]:
    """Its files are read for the first text, which new media alone never wait for."""
    from transformers import AutoTokenizer

    def read() -> Any:
        loaded = _pretrained(AutoTokenizer, source, revision)
        check_tokenizer(loaded)
        if type(loaded).__name__ == "GemmaTokenizer" and revision:
            from huggingface_hub import hf_hub_download

            with suppress(OSError):  # it only lets later queries start sooner
                hf_hub_download(source, "tokenizer.model", revision=revision)
        return loaded

    @cache
    def tokenizer() -> Any:
        cure = "Save the model's processor beside it."
        with explained(f"The tokenizer of {source} could not be loaded", cure):
            return disk_first(read, is_local=not revision)

    def tokenize(texts: list[str]) -> Any:
        # SigLIP 2's tokenizer has this setting and ignores it.
        if tokenizer().init_kwargs.get("do_lower_case"):
            texts = [text.lower() for text in texts]
        longest = model.config.text_config.max_position_embeddings
        return tokenizer()(
            texts,
            # SigLIP reads the last place, so it needs the padding that it was trained with.
            padding="max_length" if "siglip" in model.config.model_type else True,
            max_length=longest,
            truncation=True,
            return_tensors="pt",
        )

    return tokenize


def _preprocessing(name: str, source: str, revision: str | None, model_type: str) -> Preprocessing:
    """The processor's settings, for decode workers to apply, once they are seen to agree."""
    from transformers import AutoImageProcessor, AutoVideoProcessor

    kind = AutoVideoProcessor if model_type == "vjepa2" else AutoImageProcessor
    processor = _pretrained(kind, source, revision)
    try:
        preprocessing = _read_settings(processor)
        agrees = _agrees(preprocessing, processor)
    except (AttributeError, KeyError, TypeError, ValueError):
        agrees = False
    if not agrees:
        raise DhdError(
            f"The processor of {name} does more than resize to a fixed size, crop and normalise, "
            "which dhd cannot follow. Choose a model of a fixed resolution."
        )
    return preprocessing


def _read_settings(processor: Any) -> Preprocessing:
    shortest = processor.size.get("shortest_edge")
    resized = [shortest or processor.size[side] for side in ("height", "width")]
    crops = getattr(processor, "do_center_crop", False)
    height, width = (
        [processor.crop_size[side] for side in ("height", "width")] if crops else resized
    )
    fraction = height / resized[0]
    if crop_pct := getattr(processor, "crop_pct", None):  # ConvNeXt's, which ResNets use too
        fraction = crop_pct if shortest < 384 else 1
    elif fraction != 1:
        fraction = math.nextafter(fraction, 0)  # so that dividing by it cannot round down
    return Preprocessing(
        resize="crop" if shortest and not (crop_pct and fraction == 1) else "squash",
        height=height,
        width=width,
        crop_fraction=fraction,
        crop_rounds_down=True,
        interpolation=Image.Resampling(int(processor.resample)).name.lower(),
        mean=processor.image_mean if processor.do_normalize else (0, 0, 0),
        std=processor.image_std if processor.do_normalize else (1, 1, 1),
    )


def _agrees(preprocessing: Preprocessing, processor: Any) -> bool:
    blobs = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    image = Image.fromarray(blobs).resize((3 * preprocessing.width, 2 * preprocessing.height))
    (theirs,) = processor([image], return_tensors="pt").values()
    theirs = theirs.squeeze().permute(1, 2, 0).numpy() * preprocessing.std + preprocessing.mean
    return bool(np.abs(theirs * 255 - np.asarray(preprocessing.apply(image))).mean() < 1)
