"""What every backend must do, on tiny seeded models. A new backend adds a line to MODELS."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from support.encoders import tiny_clip, tiny_sentences, tiny_timm
from support.hf_models import tiny_hf
from support.similarity import cosines

import dhd
from benchmarks.shared.reference_encoders import reference
from dhd.encoders import backends
from dhd.encoders.names import load_encoder, local_digest, local_path
from dhd.encoders.runner import EncoderRunner, encode_texts
from dhd.encoders.weights import digest_of

# How to save it, the time steps that it makes of four frames, and whether it has a text tower.
MODELS = {
    "open_clip": (tiny_clip, 4, True),
    "timm": (tiny_timm, 4, False),
    "sentences": (tiny_sentences, 0, True),
    "hf clip": (partial(tiny_hf, kind="clip"), 4, True),
    "hf siglip": (partial(tiny_hf, kind="siglip"), 4, True),
    "hf dinov2": (partial(tiny_hf, kind="dinov2"), 4, False),
    "hf vit classifier": (partial(tiny_hf, kind="vit"), 4, False),
    "hf xclip": (partial(tiny_hf, kind="xclip"), 4, True),
    "hf vjepa2": (partial(tiny_hf, kind="vjepa2"), 2, False),
    "hf videomae": (partial(tiny_hf, kind="videomae"), 2, False),
}
OF_PIXELS = [kind for kind, (_, steps, _) in MODELS.items() if steps]
OF_TEXT = [kind for kind, (_, _, has_text) in MODELS.items() if has_text]
TEXTS = ["Cutting Board", "jar", "door"]


@pytest.fixture(scope="module")
def extracted(tmp_path_factory, media, sentences, clip):
    """A model's name, and a cache that it made."""
    made = {}

    def get(kind):
        if kind not in made:
            save, steps, has_text = MODELS[kind]
            folder = tmp_path_factory.mktemp("model")
            name = save(folder / "model")
            made[kind] = (
                name,
                dhd.build_cache(
                    media[0],
                    folder / "cache",
                    encoder=name if steps else clip,
                    text_encoder=sentences if not has_text else None if steps else name,
                    frames=4,
                    device="cpu",
                    precision="float32",
                ),
            )
        return made[kind]

    return get


def test_every_backend_is_here():
    assert {kind.split()[0] for kind in MODELS} == set(backends.NAMES)


@pytest.mark.parametrize("kind", OF_PIXELS)
def test_features_are_those_of_the_librarys_own_pipeline(kind, extracted, media):
    name, cache = extracted(kind)
    _, steps, has_text = MODELS[kind]
    ours, embed = cache.features[:].astype(np.float32), reference(name).clip
    assert (ours.shape[:2], cache.identity.aligned) == ((3, steps), has_text)
    assert cosines(ours[0, 0], ours[0, -1]) < 0.9999
    expected = np.stack([embed(frames) for frames in media[1]])
    ours = ours.mean(1, keepdims=True) if kind == "hf xclip" else ours
    assert cosines(ours, expected).min() >= 0.9999
    # Without the part that all frames share, so that the wrong frame could not pass.
    shared = expected.mean((0, 1))
    assert cosines(ours - shared, expected - shared).min() >= 0.995


@pytest.mark.parametrize("kind", OF_PIXELS)
def test_a_grid_leaves_the_features_alone_and_its_cells_are_in_reading_order(kind, extracted):
    encoder = load_encoder(extracted(kind)[0])
    runner = partial(EncoderRunner, encoder, torch.device("cpu"), frames=4, precision="float32")
    plain = runner(batch_size=8)
    batch = plain.new_batch().random_(generator=torch.Generator().manual_seed(0))
    expected, with_grid = plain(batch), runner(batch_size=8, grid=2)
    steps = with_grid(batch).reshape(*expected.shape[:-1], 5, -1).astype(np.float32)
    assert cosines(steps[..., 0, :], expected).min() >= 0.99999
    half = batch.shape[-2] // 2
    batch[..., : half - 4, half + 4 :, :] = 255  # the top right
    moved = np.square(with_grid(batch).reshape(steps.shape) - steps)
    assert moved.reshape(-1, *steps.shape[-2:]).sum((0, 2))[1:].argmax() == 1


@pytest.mark.parametrize("kind", OF_TEXT)
def test_text_is_that_of_the_librarys_own_pipeline(kind, extracted):
    name, cache = extracted(kind)
    expected = reference(name).texts(TEXTS)
    assert cosines(cache.embed_text("object", TEXTS), expected).min() >= 0.9999
    assert cosines(expected[0], expected[1]) < 0.999


@pytest.mark.parametrize("kind", OF_TEXT)
def test_a_text_beyond_the_context_counts_to_its_last_word(kind, extracted):
    name, cache = extracted(kind)
    one, other, repeats = "open the door", "cut a lemon", 64 if kind == "sentences" else 8
    text = " ".join([one] * repeats + [other] * repeats)
    whole, start = cache.embed_text("object", [text, text.replace(other, one)])
    assert np.abs(whole - start).max() > 1e-3
    with pytest.raises(dhd.DhdError, match=r"prompt .* too long"):
        encode_texts(load_encoder(name, text=True), [text + "{}"], ["jar"], torch.device("cpu"))


def test_it_is_the_mean_of_its_halves(extracted):
    _, cache = extracted("hf siglip")
    halves = ["open the kitchen door", "cut a small lemon"]
    whole, *parts = cache.embed_text("object", [" ".join(halves), *halves])
    assert cosines(whole, sum(parts)) > 0.99999


@pytest.mark.parametrize("kind", OF_PIXELS)
def test_new_media_are_predicted_and_found_as_their_cached_rows(kind, extracted, tmp_path):
    _, cache = extracted(kind)
    dhd.fit(cache, tmp_path, head="linear", config={"epochs": 1}, device="cpu")
    run = dhd.Run.load(tmp_path, device="cpu")
    clips = [(cache.rows.path[1], 0.2, 1.4), cache.rows.path[2]]
    for fresh, cached in zip(run.predict(clips), run.predict([1, 2]), strict=True):
        assert [p.score for p in fresh] == pytest.approx([p.score for p in cached], abs=0.02)
    (hit,) = run.search(like=clips[0], top=1)
    assert (hit.row, hit.score) == (1, pytest.approx(1, abs=1e-3))
    assert len(run.search("open a crate")) == 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.needs_cuda)])
@pytest.mark.parametrize("kind", OF_PIXELS)
def test_half_precision_keeps_the_features(kind, extracted, device):
    encoder = load_encoder(extracted(kind)[0])
    half = "bfloat16" if device == "cpu" else "auto"
    runner = partial(EncoderRunner, encoder, torch.device(device), frames=4, batch_size=8)
    full, fast = runner(precision="float32"), runner(precision=half)
    batch = full.new_batch().random_(generator=torch.Generator().manual_seed(0))
    expected, found = full(batch), fast(batch)
    assert cosines(found, expected).min() >= 0.999
    assert not np.array_equal(found, expected)
    np.testing.assert_array_equal(full(batch), expected)  # the model itself is as it was


@pytest.mark.parametrize("kind", MODELS)
def test_the_digest_follows_the_weights_and_not_their_place(kind, extracted, tmp_path):
    name, _ = extracted(kind)
    random_state = torch.get_rng_state()
    digest = digest_of(load_encoder(name, text=kind == "sentences"))
    assert torch.equal(torch.get_rng_state(), random_state)
    moved = shutil.copytree(local_path(name), tmp_path / "moved")
    assert local_digest(backends.backend_of(name).name_at(name, moved), "") == digest
    assert local_digest(MODELS[kind][0](tmp_path / "other", seed=1), "") != digest


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_without_weights_is_refused(kind, extracted, tmp_path):
    name, _ = extracted(kind)
    shutil.copytree(local_path(name), tmp_path / "bare", ignore=shutil.ignore_patterns("*.safe*"))
    name = backends.backend_of(name).name_at(name, tmp_path / "bare")
    with pytest.raises(dhd.DhdError, match="never runs on random"):
        load_encoder(name, text=kind == "sentences")
