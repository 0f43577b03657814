"""open_clip models.

Their names are `MODEL:TAG`, `MODEL:CHECKPOINT`, `MODEL:TAG:CHECKPOINT`, `hf-hub:REPOSITORY` and
`local-dir:FOLDER`.
"""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from dhd.base.errors import DhdError, did_you_mean, some
from dhd.encoders.backends import looks_like_path, timm
from dhd.encoders.base import Encoder
from dhd.encoders.hub import check_tokenizer
from dhd.encoders.weights import find_weights
from dhd.media.preprocessing import Preprocessing

WEIGHT_FILES = (*timm.OPEN_CLIP_FILES, *timm.OWN_FILES, "*.safetensors", "*.bin", "*.pth")
HAS_CLIP_ENCODERS = False

_RESIZE_MODES = {"shortest": "crop", "squash": "squash", "longest": "pad"}
_TRAINED_WITH = ("quick_gelu", "mean", "std", "interpolation", "resize_mode")


class Name(NamedTuple):
    """The parts of an encoder's name."""

    model: str
    tag: str | None
    """Whose activation and preprocessing the weights have. "" is open_clip's defaults."""
    path: Path | None


def parse(name: str) -> Name:
    model, _, rest = name.partition(":")
    if model == "hf-hub":
        return Name(name, None, None)
    tag, colon, checkpoint = rest.partition(":")
    if colon and model != "local-dir" and "/" not in tag and not looks_like_path(rest):
        return Name(model, tag, Path(checkpoint).expanduser())
    path = Path(rest).expanduser()
    if model == "local-dir" or "/" in rest or looks_like_path(rest) or path.is_file():
        return Name(model, None, path)
    return Name(model, rest, None)


def local_path(name: str) -> Path | None:
    return parse(name).path


def name_at(name: str, path: Path) -> str:
    model, tag, _ = parse(name)
    if path.is_dir() or model.startswith(("local-dir", "hf-hub:")):
        return f"local-dir:{path}"
    return f"{model}:{path}" if tag is None else f"{model}:{tag}:{path}"


def load(name: str, revision: str | None) -> Encoder:
    import open_clip
    import torch

    with _downloading_at(revision):
        architecture, options, files = _resolve(name)
        clip = open_clip.create_model(architecture, require_pretrained=True, **options).eval()
        tokenize = open_clip.get_tokenizer(architecture)
    check_tokenizer(getattr(tokenize, "tokenizer", None))
    config = open_clip.get_model_preprocess_cfg(clip)
    height, width = _each(config["size"], 2)
    shortcut = _drop_unused_tokens(clip, height, width)

    def encode_grid(pixels: Any, size: int) -> tuple[Any, Any]:
        if shortcut:
            shortcut.remove()
        return _encode_grid(clip.visual, pixels, size)

    return Encoder(
        model=clip.to(memory_format=torch.channels_last),
        preprocessing=Preprocessing(
            resize=_RESIZE_MODES[config.get("resize_mode", "shortest")],
            height=height,
            width=width,
            interpolation="bilinear" if config.get("interpolation") == "bilinear" else "bicubic",
            fill=_each(config.get("fill_color", 0), 3),
            mean=_each(config["mean"], 3),
            std=_each(config["std"], 3),
        ),
        encode_pixels=lambda pixels: clip.encode_image(pixels, normalize=False),
        encode_text=lambda texts, device: clip.encode_text(
            tokenize(texts).to(device), normalize=False
        ),
        tokenize=tokenize,
        encode_grid=encode_grid,
        weight_files=files,
    )


def _downloading_at(revision: str | None) -> AbstractContextManager[Any]:
    """open_clip has no way to name a commit."""
    from unittest.mock import patch

    from open_clip import pretrained

    download = pretrained.hf_hub_download
    return patch.object(
        pretrained, "hf_hub_download", lambda **file: download(**file | {"revision": revision})
    )


def _encode_grid(visual: Any, pixels: Any, size: int) -> tuple[Any, Any]:
    from dhd.encoders.grid import pool_cells

    if hasattr(visual, "trunk"):
        features, cells = timm.encode_grid(visual.trunk, pixels, size)
        return visual.head(features), pool_cells(cells, size, visual.head)
    output = visual.forward_intermediates(pixels, indices=1, normalize_intermediates=True)

    def project(cells: Any) -> Any:
        if hasattr(visual, "attnpool"):  # a ResNet's attention, to one cell alone
            return visual.attnpool.c_proj(visual.attnpool.v_proj(cells))
        return cells @ visual.proj

    return output["image_features"], pool_cells(output["image_intermediates"][-1], size, project)


def _drop_unused_tokens(clip: Any, height: int, width: int) -> Any:
    """Run a ViT's last MLP on the class token alone, if the output stays equal: 5% less work.

    Returns the hook that does so, if any.
    """
    import torch

    try:
        norm = clip.visual.transformer.resblocks[-1].ln_2
    except AttributeError:
        return None
    if getattr(clip.visual, "pool_type", None) != "tok":
        return None
    pixels = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        whole = clip.encode_image(pixels, normalize=False)
        hook = norm.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
        try:
            error = (clip.encode_image(pixels, normalize=False) - whole).norm() / whole.norm()
        except RuntimeError:
            error = 1
    if not error < 1e-5:
        hook.remove()
    return hook


def _resolve(name: str) -> tuple[str, dict[str, Any], list[Path]]:
    """The architecture, the arguments that load its weights, and the weights' files."""
    import open_clip
    from open_clip.pretrained import download_pretrained, download_pretrained_from_hf

    model, tag, path = parse(name)
    if model == "local-dir" and path:
        return name, {}, find_weights(path, WEIGHT_FILES)
    if model.startswith("hf-hub:"):
        return name, {}, [Path(download_pretrained_from_hf(name.removeprefix("hf-hub:")))]

    model = model.replace("/", "-")
    if model not in open_clip.list_models():
        raise DhdError(
            f"Unknown encoder {name!r}.{did_you_mean(model, open_clip.list_models())} Write "
            "hf:REPOSITORY or hf:FOLDER; an open_clip MODEL:TAG, hf-hub:REPOSITORY or "
            "local-dir:FOLDER; or timm:MODEL."
        )
    tags = open_clip.list_pretrained_tags_by_model(model)
    config = open_clip.get_pretrained_cfg(model, tag) if tag else {}
    if not config and (tag or not path):
        raise DhdError(
            f"The encoder {name!r} names no published weights.{did_you_mean(tag or '', tags)} "
            f"Write {model}:TAG or {model}:CHECKPOINT. Its tags: {some(tags, 20) or 'none'}."
        )
    if path and tag is None:
        config = _config_beside(path) or _agreed_config(model)
    path = path or Path(download_pretrained(config))
    trained_with = {key: config[key] for key in _TRAINED_WITH if config.get(key) is not None}
    options = {
        "pretrained": str(path),
        # open_clip only warns when an architecture lacks the activation that its weights need.
        "force_quick_gelu": bool(trained_with.pop("quick_gelu", False)),
        "force_preprocess_cfg": trained_with,
    }
    return model, options, [path]


def _config_beside(checkpoint: Path) -> dict[str, Any]:
    """A checkpoint that was downloaded from a hub has its configuration in the same folder."""
    file = checkpoint.with_name("open_clip_config.json")
    if not file.is_file():
        return {}
    config = json.loads(file.read_bytes())
    quick_gelu = config.get("model_cfg", {}).get("quick_gelu", False)
    return config.get("preprocess_cfg", {}) | {"quick_gelu": quick_gelu}


def check_settings_known(name: str) -> None:
    """Refuse a bare checkpoint that may have been trained in more than one way."""
    model, tag, path = parse(name)
    if tag is not None or not path or model == "local-dir" or _config_beside(path):
        return
    import open_clip
    from open_clip.transform import PreprocessCfg

    sizes = open_clip.get_model_config(model := model.replace("/", "-")) or {}
    afresh = vars(PreprocessCfg()) | {"quick_gelu": sizes.get("quick_gelu", False)}
    configs = _published_configs(model)
    if doubts := [
        k for k in _TRAINED_WITH if any(c.get(k) not in (None, afresh[k]) for c in configs.values())
    ]:
        raise DhdError(
            f"{path} does not say how it was trained, and weights of {model} differ in "
            f"{', '.join(doubts)}. If it comes from published weights, write {model}:TAG:{path} "
            f"with their tag ({some(list(configs), 20)}). If it was trained with open_clip's "
            f"defaults, write {model}::{path}."
        )


def _agreed_config(model: str) -> dict[str, Any]:
    """What all of an architecture's published weights agree on. Stored names may rely on it."""
    first, *others = _published_configs(model).values() or [{}]
    return {key: value for key, value in first.items() if all(c.get(key) == value for c in others)}


def _published_configs(model: str) -> dict[str, dict[str, Any]]:
    import open_clip

    tags = open_clip.list_pretrained_tags_by_model(model)
    return {tag: open_clip.get_pretrained_cfg(model, tag) for tag in tags}


def _each(value: Any, count: int) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] * count
