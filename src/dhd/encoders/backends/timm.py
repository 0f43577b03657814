"""timm models: `timm:NAME`, `timm:hf-hub:REPOSITORY` or `timm:local-dir:FOLDER`."""

from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from dhd.base.errors import DhdError, did_you_mean
from dhd.encoders.base import Encoder
from dhd.encoders.hub import downloaded_file
from dhd.encoders.weights import find_weights
from dhd.media.preprocessing import Preprocessing

OWN_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
OPEN_CLIP_FILES = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.safetensors",
    "open_clip_pytorch_model.bin",
    "open_clip_pytorch_model.pth",
)
WEIGHT_FILES = (*OWN_FILES, *OPEN_CLIP_FILES, "*.safetensors", "*.pth", "*.pth.tar", "*.bin")
HAS_CLIP_ENCODERS = False

_LOCAL = "timm:local-dir:"
_RESIZE_MODES = {"center": "crop", "squash": "squash", "border": "pad"}
_SAFE_FILES = {
    "pytorch_model.bin": "model.safetensors",
    "open_clip_pytorch_model.bin": "open_clip_model.safetensors",
}


def local_path(name: str) -> Path | None:
    return Path(name.removeprefix(_LOCAL)).expanduser() if name.startswith(_LOCAL) else None


def name_at(name: str, path: Path) -> str:
    return f"{_LOCAL}{path}"


def load(name: str, revision: str | None) -> Encoder:
    import timm
    import torch

    folder = local_path(name)
    files = folder and find_weights(folder, WEIGHT_FILES)
    architecture = name.removeprefix("timm:")
    if ":" not in architecture and not timm.is_model(architecture):
        hint = did_you_mean(architecture, timm.list_pretrained())
        raise DhdError(f"timm has no model {architecture!r}.{hint}")
    overlay = {}
    if revision and ":" in architecture:
        architecture = f"{architecture.partition('@')[0]}@{revision}"
    elif revision and (repository := timm.get_pretrained_cfg(architecture).hf_hub_id):
        overlay["hf_hub_id"] = f"{repository.partition('@')[0]}@{revision}"
    model = timm.create_model(
        architecture, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0
    )

    config = timm.data.resolve_model_data_config(model)
    _, height, width = config["input_size"]
    preprocessing = Preprocessing(
        resize=_RESIZE_MODES[config.get("crop_mode") or "center"],
        height=height,
        width=width,
        crop_fraction=config["crop_pct"],
        interpolation=config["interpolation"],
        fill=[round(255 * value) for value in config["mean"]],
        mean=config["mean"],
        std=config["std"],
    )
    return Encoder(
        model=model.to(memory_format=torch.channels_last),
        preprocessing=preprocessing,
        encode_pixels=lambda pixels: _pooled(model, model(pixels)),
        encode_grid=partial(encode_grid, model),
        weight_files=files or [_downloaded(model.pretrained_cfg)],
    )


def encode_grid(model: Any, pixels: Any, size: int) -> tuple[Any, Any]:
    from dhd.encoders.grid import pool_cells, token_map

    def finish(unpooled: Any) -> Any:
        return _pooled(model, model.forward_head(unpooled))

    whole = model.forward_features(pixels)
    if whole.ndim == 3:  # a cell also stands in for the class token
        length = getattr(model, "num_prefix_tokens", 0) + 1
        cells = pool_cells(
            token_map(whole, pixels), size, lambda c: finish(c[:, None].expand(-1, length, -1))
        )
    elif _has_channels_last(model):
        cells = pool_cells(whole.movedim(-1, 1), size, lambda c: finish(c[:, None, None]))
    else:
        cells = pool_cells(whole, size, lambda c: finish(c[..., None, None]))
    return finish(whole), cells


def _pooled(model: Any, features: Any) -> Any:
    if features.ndim == 3:  # a model without pooling gives its tokens
        return features[:, getattr(model, "num_prefix_tokens", 0) :].mean(1)
    if features.ndim == 4:
        return features.mean((1, 2) if _has_channels_last(model) else (2, 3))
    return features


def _has_channels_last(model: Any) -> bool:
    return getattr(model, "output_fmt", None) == "NHWC"


def _downloaded(source: dict[str, Any]) -> Path:
    """The file that timm loaded. A repository may hold open_clip's weights beside timm's."""
    import torch

    if not source.get("hf_hub_id"):
        return Path(torch.hub.get_dir(), "checkpoints", Path(urlparse(source["url"]).path).name)
    repository, _, revision = source["hf_hub_id"].partition("@")
    file = source.get("hf_hub_filename") or "pytorch_model.bin"
    safe = _SAFE_FILES.get(file, file.removesuffix(".bin") + ".safetensors")
    return downloaded_file([repository], [safe, file], revision=revision or None)
