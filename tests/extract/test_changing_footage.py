"""Files that are replaced or moved during an extraction, or after it."""

import json

import numpy as np
import pytest
from support.media import write_video

import dhd
from dhd.extract import job, pipeline, sources
from dhd.media import worker
from dhd.media.fingerprints import fingerprint, look_at
from dhd.media.preprocessing import Preprocessing
from dhd.media.sampling import Clip, MediaFile


def rotate(now):
    """As a camera does: the recording gets its final name, and another takes its place."""
    now.rename(now.with_name("001.mp4"))
    write_video(now, 20, seed=2)


@pytest.fixture
def now(tmp_path):
    return write_video(tmp_path / "camera/now.mp4", 40, seed=1)


@pytest.fixture(scope="module")
def right(tmp_path_factory, clip):
    folder = tmp_path_factory.mktemp("right")
    rotate(write_video(folder / "camera/now.mp4", 40, seed=1))
    options = {"encoder": clip, "device": "cpu", "batch_size": 16, "timeline": True}
    return dhd.build_cache(folder / "camera", folder / "cache", **options)


@pytest.mark.parametrize(
    ("module", "stage"), [(pipeline, "Sources"), (sources, "DecodePool"), (job, "DecodePool")]
)
def test_a_file_replaced_during_extraction_never_gets_another_one_s_features(
    tmp_path, cli, extract, now, right, monkeypatch, module, stage
):
    proceed, is_too_late = getattr(module, stage), stage != "Sources"
    with monkeypatch.context() as patch:
        patch.setattr(module, stage, lambda *a, **k: rotate(now) or proceed(*a, **k))
        result = extract(now.parent, "--timeline", fails=is_too_late)
    assert ("now.mp4: it changed while" in result.stderr) == is_too_late
    extract(now.parent)
    cache = dhd.FeatureCache(tmp_path / "cache")
    np.testing.assert_array_equal(cache.timeline.seconds, right.timeline.seconds)
    np.testing.assert_array_equal(cache.features[:], right.features[:])
    cli("cache", "verify", cache.path)


@pytest.mark.parametrize("is_touched_only", [False, True])
def test_no_frame_is_delivered_once_its_file_has_changed(now, right, is_touched_only):
    path, source = str(now), look_at(str(now), 16)
    known = {path: source._replace(fingerprint=fingerprint(path, source, 16))}
    file = MediaFile(path, "video", [Clip(key, key, key + 1) for key in range(3)])
    resizer = Preprocessing(**right.identity.preprocessing)
    answers = worker.DecodeTask([file], 16, resizer, "av", None, known).run(lambda: None)
    assert next(answers).pixels
    now.touch() if is_touched_only else now.write_bytes(now.read_bytes()[::-1])
    rest = list(answers)
    assert any(answer.pixels for answer in rest) == is_touched_only
    assert set(rest[-1].failures) == (set() if is_touched_only else {0, 1, 2})


def test_a_replaced_file_is_not_taken_for_the_extracted_one(tmp_path, cli, extract, now):
    other = write_video(now.with_name("other.mp4"), 20, seed=2)
    extract(now.parent, "--timeline")
    cache, page, search = tmp_path / "cache", tmp_path / "hits.html", ("--device", "cpu", "--json")
    other.touch()
    cli("cache", "verify", cache)
    now.write_bytes(other.read_bytes())

    verdict = json.loads(cli("cache", "verify", cache, "--json", fails=True).stdout)
    assert (verdict["ok"], verdict["changed"]) == (False, [str(now)])
    outputs = ("--html", page, "--export", tmp_path / "hits")
    result = cli("search", cache, "a door", *search, *outputs, fails=True)
    assert "now.mp4 has changed since" in result.stderr
    assert [path.name.split("-")[1] for path in tmp_path.glob("hits/*")] == ["other"]
    assert "now.mp4 has changed since" in page.read_text()
    for example, best in [(("--like", now), other), (("--like-row", 0, "--end", 4), now)]:
        assert json.loads(cli("search", cache, *example, *search).stdout)[0]["path"] == str(best)


def test_the_error_for_moved_media_names_a_cure_that_works(tmp_path, cli, extract, now):
    extract(now.parent)
    cache, moved = tmp_path / "cache", now.parent.rename(tmp_path / "archive")
    search = ("search", cache, "a door", "--device", "cpu", "--export", tmp_path / "hits")
    assert f"`dhd extract NEW -o {cache} --add`" in cli(*search, fails=True).stderr
    cli("cache", "verify", cache)
    assert "Nothing to extract" in extract(moved, "--add").stdout
    cli(*search)


def test_labels_follow_a_renamed_file_whose_name_is_used_again(tmp_path, extract, now, clip):
    dhd.build_cache([{"path": now, "object": "fox"}], tmp_path / "cache", encoder=clip)
    rotate(now)
    extract(now.parent, "--add")
    rows = dhd.FeatureCache(tmp_path / "cache").rows
    assert (rows.path, rows.object) == ([str(now.with_name("001.mp4")), str(now)], ["fox", ""])
