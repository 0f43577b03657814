"""Local features, from media to the cache, the heads that ask for them, and attention maps."""

import base64
import io
import json
import re
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from support.media import write_manifest, write_video
from torch.nn.functional import adaptive_avg_pool2d

import dhd
from dhd.extract.pipeline import extract as run_extraction
from dhd.extract.settings import Settings

COLOURS = {"red": (250, 0, 0), "green": (0, 250, 0), "blue": (0, 0, 250)}
PATHS = {"sink": (0, 2), "rise": (3, 1), "slide": (2, 3)}
"""The corner that a square is in, in reading order, in a clip's first and second frame."""
ENCODER = dhd.Encoder(
    model=torch.nn.Identity(),
    preprocessing=dhd.Preprocessing(height=32, width=32, mean=[0] * 3, std=[1] * 3),
    encode_pixels=lambda pixels: pixels.mean((2, 3)),
    encode_grid=lambda pixels, size: (pixels.mean((2, 3)), adaptive_avg_pool2d(pixels, 8)),
    encode_text=lambda texts, _: (
        torch.tensor([[len(t), ord(t[-1]), ord(t[-2])] for t in texts]) / 99
    ),
)
"""A frame's features are its mean colour, which does not say where the square is."""


def frame(colour, corner):
    cells = np.full((4, 3), 40, np.uint8)
    cells[corner] = COLOURS[colour]
    return cells.reshape(2, 2, 3).repeat(16, 0).repeat(16, 1)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, rows, frames = tmp_path_factory.mktemp("grid"), [], []
    for i, (motion, corners) in enumerate(PATHS.items()):
        for j, colour in enumerate(COLOURS):
            held_for = {(0, 0): "val", (1, 1): "test"}.get((i, j))
            for split in [held_for] if held_for else ("train", "train", "val", "test"):
                place = {"path": "a.mp4", "start": len(rows), "end": len(rows) + 1}
                rows.append(place | {"condition": motion, "object": colour, "split": split})
                frames += [frame(colour, corner) for corner in corners]
    write_video(home / "a.mp4", frames, fps=2, options={"qp": "0"})  # noise would pass for motion
    write_manifest(home / "m.csv", rows)
    return home


@pytest.fixture(scope="module")
def cache(home):
    return dhd.build_cache(home / "m.csv", home / "cache", encoder=ENCODER, frames=2, grid=2)


def fit(cache, folder, head, **config):
    config = {"epochs": 8, "lr": 0.03} | config
    return dhd.fit(cache, folder, head=head, config=config, device="cpu")


@pytest.fixture(scope="module")
def run(cache, home):
    return fit(cache, home / "run", "dhd-plus", width=8, text_score=False)  # its text is nonsense


@pytest.fixture(scope="module")
def blind(cache, home):
    return fit(cache, home / "blind", "dhd-plus", width=8, text_score=False, grid=False)


def corners(cache):
    return cache.grid[:].sum(-1).reshape(len(cache), -1, 4).argmax(2).tolist()


def test_cells_are_stored_beside_the_features_and_survive_compaction(cli, cache, home):
    wanted = [list(PATHS[motion]) for motion in cache.rows.condition]
    assert cache.grid[:].shape == (len(cache), 2, 2, 2, 3)
    assert corners(cache) == wanted
    np.testing.assert_allclose(cache.grid[:].mean((2, 3)), cache.features[:], atol=2e-3)
    with h5py.File(next(cache.path.glob("shards/*.h5"))) as shard:
        assert (shard["features"].shape[1:], shard["grid"].shape[1:]) == ((2, 3), (2, 2, 2, 3))
    facts = json.loads(cli("cache", "info", cache.path, "--json").stdout)
    assert (facts["grid"], facts["format_version"]) == (2, 3)
    assert "2 x 2" in cli("cache", "info", cache.path).stdout
    cli("cache", "compact", cache.path)
    cli("cache", "verify", cache.path)
    assert corners(dhd.FeatureCache(cache.path)) == wanted


def test_a_timeline_says_its_cost_first_and_gives_its_segments_their_cells(home, caplog):
    caplog.set_level("INFO", "dhd")
    settings = Settings(encoder=ENCODER, timeline=True, fps=2, frames=2, grid=2)
    run_extraction(home / "m.csv", home / "timeline", settings)
    cache = dhd.FeatureCache(home / "timeline")
    assert corners(cache) == [list(PATHS[motion]) for motion in cache.rows.condition]
    assert f"will take {len(cache) * 2 * 4 * 3 * 2 / 1000:.1f} kB on disk" in caplog.text


def test_a_grid_that_cannot_be_made_is_refused(cache, home, tmp_path):
    def extract(folder, encoder=ENCODER, **options):
        dhd.build_cache(home / "m.csv", folder, encoder=encoder, frames=2, **options)

    with pytest.raises(dhd.DhdError, match="finer than the encoder's own 8 x 8"):
        extract(tmp_path / "a", grid=9)
    with pytest.raises(dhd.DhdError, match="encode_grid"):
        extract(tmp_path / "b", replace(ENCODER, encode_grid=None), grid=2)
    with pytest.raises(dhd.DhdError, match="grid"):
        extract(cache.path, grid=4)


def test_only_a_head_that_asks_sees_the_grid(cache, home, tmp_path):
    plain = dhd.build_cache(home / "m.csv", tmp_path / "plain", encoder=ENCODER, frames=2)
    assert plain.grid is None
    a, b = (fit(c, tmp_path / f"run{n}", "linear", epochs=2) for n, c in enumerate((cache, plain)))
    assert [e["loss"] for e in a.history] == [e["loss"] for e in b.history]
    assert a.evaluate(cache=plain).auc == b.evaluate(cache=cache).auc
    with pytest.raises(dhd.DhdError, match="--grid 2"):
        fit(plain, tmp_path / "run", "dhd-plus", grid=True)


def test_dhd_plus_tells_motions_apart_by_the_grid_alone(run, blind, cache, home, tmp_path):
    assert run.evaluate().seen == 100
    assert blind.evaluate().seen < 75
    again = dhd.Run.load(run.path, encoder=ENCODER, device="cpu")
    fresh, cached = again.predict([(home / "a.mp4", 3, 4), 3])
    assert [p.score for p in fresh] == pytest.approx([p.score for p in cached], abs=0.02)
    hits = again.search(condition="rise", object="blue", top=1)
    assert [cache.rows.condition[hit.row] for hit in hits] == ["rise"]
    plain = dhd.build_cache(home / "m.csv", tmp_path / "plain", encoder=ENCODER, frames=2)
    with pytest.raises(dhd.DhdError, match="grid"):
        again.evaluate(cache=plain)


@pytest.mark.parametrize("head", ["dhd", "linear", "dhd-plus"])
def test_the_objects_map_peaks_on_the_object(head, blind, cache, tmp_path):
    small = {"width": 16, "attention_heads": 2, "epochs": 30, "lr": 0.01} if head == "dhd" else {}
    run = blind if head == "dhd-plus" else fit(cache, tmp_path, head, **small)
    for row in range(0, len(cache), 4):
        found = run.explain(row, object=cache.rows.object[row])
        peaks = np.reshape(found.regions["object"], (2, 4)).argmax(1)
        assert tuple(peaks) == PATHS[cache.rows.condition[row]], row


def test_a_map_is_the_fall_in_log_odds_when_a_cell_is_hidden(run, cache):
    frames, cells = (torch.tensor(part[1]).float() for part in (cache.features, cache.grid))
    cells, words, falls = cells.flatten(1, 2), run.head.encode_words(run.head.lexicon), []
    for step, cell in np.ndindex(2, 4):
        own_frames, own_cells = frames.clone(), cells.clone()
        own_cells[step, cell] = cells.mean((0, 1))
        own_frames[step] += own_cells[step].mean(0) - cells[step].mean(0)
        scores = run.head.scores(torch.cat([own_frames, own_cells.flatten(1)], 1)[None], words)[0]
        falls.append(float(scores[:, 0].mean() - scores[0, 0]))
    pair = {"condition": run.vocabulary.conditions[0], "object": run.vocabulary.objects[0]}
    found = np.ravel(run.explain(1, **pair).regions["condition"])
    np.testing.assert_allclose(found, falls - np.mean(falls), atol=1e-2)
    assert np.ptp(found) > 0.1


def test_predict_overlays_the_maps(cli, blind, cache, tmp_path):
    flags = ("predict", blind.path, "--row", 1, "--explain")
    (clip,) = json.loads(cli(*flags, "--json", "--html", tmp_path / "p.html").stdout)
    assert clip["explanations"][0]["regions"] == blind.explain(1).regions
    page = (tmp_path / "p.html").read_text()
    tag = next(t for t in re.findall("<img[^>]*>", page) if "Response to green" in t)
    strip = Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]*)', tag)[1])))
    red = np.array(strip)[..., 0]  # the square is green, so the red is all heat
    assert red[:40, :40].mean() > red[:40, 120:160].mean() + 50
    assert "--html or --json" in cli(*flags, fails=True).stderr
