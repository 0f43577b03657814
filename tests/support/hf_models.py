"""Tiny seeded transformers models, saved with their processors as the published ones are."""

import string

_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
_VISION = _LAYERS | {"image_size": 32, "patch_size": 8}
_LETTERS = ["<pad>", "<unk>", "<start>", "<end>", " ", *string.ascii_letters]
_TEXT = _LAYERS | {"vocab_size": len(_LETTERS), "max_position_embeddings": 32}
_TEXT |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
_CROP = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}


def tiny_hf(folder, kind, seed=0, vision_layers=1):
    """Save a model of one of transformers' types. Returns its name for `--encoder`."""
    import torch

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model, processor = _build(kind, vision_layers)
        for weight in model.parameters():  # as initialised, the output hardly depends on the input
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    if hasattr(model, "get_text_features"):
        _tokenizer(is_siglip=kind == "siglip").save_pretrained(folder)
    return f"hf:{folder}"


def _build(kind, vision_layers):
    import transformers as t

    towers = {"text_config": _TEXT, "vision_config": _VISION | {"num_hidden_layers": vision_layers}}
    if kind == "clip":
        return t.CLIPModel(t.CLIPConfig(**towers, projection_dim=24)), t.CLIPImageProcessor(**_CROP)
    if kind == "siglip":
        processor = t.SiglipImageProcessor(size={"height": 32, "width": 32})
        return t.SiglipModel(t.SiglipConfig(**towers)), processor
    if kind == "dinov2":
        return t.Dinov2Model(t.Dinov2Config(**_VISION)), t.BitImageProcessor(**_CROP)
    if kind == "vit":
        processor = t.ViTImageProcessor(size={"height": 32, "width": 32})
        return t.ViTForImageClassification(t.ViTConfig(**_VISION)), processor
    if kind == "xclip":
        mixer = {"mit_hidden_size": 24, "mit_intermediate_size": 24, "mit_num_attention_heads": 2}
        towers["vision_config"] = _VISION | mixer | {"num_frames": 4}
        config = t.XCLIPConfig(**towers, projection_dim=24, prompt_num_attention_heads=2)
        return t.XCLIPModel(config), t.VideoMAEImageProcessor(**_CROP)
    if kind == "videomae":
        config = t.VideoMAEConfig(**_VISION, num_frames=4)
        return t.VideoMAEModel(config), t.VideoMAEImageProcessor(**_CROP)
    assert kind == "vjepa2"
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    sizes |= {f"pred_{name}": size for name, size in sizes.items()}
    config = t.VJEPA2Config(**sizes, crop_size=32, patch_size=8, frames_per_clip=4)
    return t.VJEPA2Model(config), t.VJEPA2VideoProcessor(crop_size=32)


def _tokenizer(*, is_siglip):
    """It reads letters. As SigLIP 2's does, that for SigLIP asks for lower case and ignores it."""
    from tokenizers import Tokenizer, models, processors
    from transformers import PreTrainedTokenizerFast

    letters = Tokenizer(models.BPE({c: i for i, c in enumerate(_LETTERS)}, [], unk_token="<unk>"))
    letters.post_processor = processors.TemplateProcessing("$A <end>", None, [("<end>", 3)])
    return PreTrainedTokenizerFast(
        tokenizer_object=letters,
        pad_token="<pad>",
        do_lower_case=is_siglip,
        model_input_names=["input_ids"] if is_siglip else ["input_ids", "attention_mask"],
    )
