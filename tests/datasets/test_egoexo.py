"""An invented Ego-Exo4D download, with the oddities that its documentation describes."""

import json
import shutil
from collections import defaultdict
from itertools import product

import pytest
import torch
from support.encoders import TINY_DIM
from support.media import write_video

from dhd import FeatureCache
from dhd.manifest.read_write import read_manifest

SECONDS = 30
CAMERAS = {
    "aria01": ("rgb", "aria01_214-1.mp4"),
    "cam01": ("0", "cam01.mp4"),
    "cam02": ("0", "cam02.mp4"),
}


def take(uid, domain="Cooking", **changes):
    videos = {
        camera: {stream: {"relative_path": f"frame_aligned_videos/{name}"}}
        for camera, (stream, name) in CAMERAS.items()
    }
    videos["aria01"] = {"slam-left": {"relative_path": "frame_aligned_videos/slam.mp4"}} | videos[
        "aria01"
    ]
    videos["collage"] = {"0": {"relative_path": None}}
    videos["best_exo"] = {"0": {"relative_path": "preview.mp4"}}
    return {
        "take_uid": uid,
        "take_name": f"{uid}_name",
        "root_dir": f"takes/{uid}_name",
        "duration_sec": SECONDS,
        "parent_task_name": domain,
        "participant_uid": 0,
        "is_dropped": False,
        "best_exo": "cam02",
        "frame_aligned_videos": videos,
    } | changes


def said(text, timestamp, camera="cam01", **changes):
    best = camera and {"cam_id": camera, "raw_cam_id": f"gp{camera[-2:]}"}
    entry = {"text": text, "timestamp": timestamp, "ego_visible": "0", "unsure": None}
    return entry | {"subject": "C", "best_exo": best} | changes


def a_pass(*descriptions, rejected=False):
    return {"annotation_uid": "a", "rejected": rejected, "descriptions": list(descriptions)}


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    root = tmp_path_factory.mktemp("egoexo")
    by_another = said("Man X lifts the pan.", 29.5, ego_visible=False, narration_subject="O")
    del by_another["subject"]
    odd = {
        "twice": [
            a_pass(
                said("C opens the jar.", 0.5, ego_visible="1", unsure="0"),
                said("C cpovers the pot.", 10, None, ego_visible=True, unsure=False),
                said("C walks forward.", 11.5, "best_exo"),
                by_another,
                said("C drops the lid.", 12, unsure="1"),
                said("C drops the lid.", 13, unsure=True),
                said("C drops the lid.", 99),
                said(" ", 14),
            ),
            a_pass(said("C opens the jar.", 3.5), said("C covers the pot.", 10.4)),
            a_pass(said("C drops the lid.", 5), rejected=True),
        ],
        "no_exo": [a_pass(said("C opens the pot.", 5, None, ego_visible=True))],
        "dropped": [a_pass(said("C drops the lid.", 5))],
        "unlisted": [a_pass(said("C drops the lid.", 5))],
        "not_downloaded": [a_pass(said("C drops the lid.", 5))],
    }
    actions = list(product(("opens", "covers", "lifts"), ("jar", "pot", "pan")))
    plain = {
        f"plain{number}": [
            a_pass(
                *(
                    said(f"C {verb} the {noun}.", 2 + 3 * i, ego_visible=i % 2 == 0)
                    for i, (verb, noun) in enumerate(actions)
                )
            )
        ]
        for number in range(4)
    }
    takes = [take(uid, ("Cooking", "Health")[i % 2]) for i, uid in enumerate(plain)]
    takes += [take("twice"), take("no_exo", best_exo=None), take("dropped", is_dropped=True)]
    (root / "takes.json").write_text(json.dumps([*takes, take("not_downloaded")]))
    (root / "annotations").mkdir()
    for split, annotations in (("train", odd), ("val", plain)):
        path = root / f"annotations/atomic_descriptions_{split}.json"
        path.write_text(json.dumps({"ds": "invented", "annotations": annotations}))

    video = write_video(root / "video.mp4", 2 * SECONDS, fps=2)
    for entry, (_, name) in product(takes, CAMERAS.values()):
        folder = root / entry["root_dir"] / "frame_aligned_videos"
        (folder / "downscaled/448").mkdir(parents=True, exist_ok=True)
        own_bytes = video.read_bytes() + entry["take_uid"].encode()  # a copy is the same footage
        (folder / "downscaled/448" / name).write_bytes(own_bytes)
        if entry["take_uid"] == "plain0":
            shutil.copy(video, folder / name)
    return root


def run_import(cli, source, output, *flags):
    result = cli("data", "import", "egoexo", source, "-o", output, "--json", *flags)
    return read_manifest(output), json.loads(result.stdout)


def test_views_windows_and_events(cli, download, tmp_path):
    rows, _ = run_import(cli, download, tmp_path / "m.csv")
    columns = (rows.start, rows.end, *map(rows.column, ("view", "camera", "event", "subject")))
    assert list(zip(*columns, strict=True))[:9] == [
        (0, 2.5, "exo", "cam01", "twice_0", "C"),
        (0, 2.5, "ego", "aria01", "twice_0", "C"),
        (8, 12, "exo", "cam02", "twice_1", "C"),  # the take's best camera
        (8, 12, "ego", "aria01", "twice_1", "C"),
        (9.5, 13.5, "exo", "cam02", "twice_2", "C"),  # a preview is no camera
        (27.5, 30, "exo", "cam01", "twice_3", "O"),
        (1.5, 5.5, "exo", "cam01", "twice_0", "C"),  # the second pass
        (8.4, 12.4, "exo", "cam01", "twice_1", "C"),
        (3, 7, "ego", "aria01", "no_exo_0", "C"),
    ]
    assert rows.path[1].endswith("twice_name/frame_aligned_videos/downscaled/448/aria01_214-1.mp4")
    assert rows.path[9].endswith("plain0_name/frame_aligned_videos/cam01.mp4")
    assert len(set(rows.id)) == len(rows)

    rows, _ = run_import(cli, download, tmp_path / "m.csv", "--prefer-448", "--window", 1)
    assert all("448" in path for path in rows.path)
    assert (rows.start[2], rows.end[2]) == (9.5, 10.5)


def test_what_is_left_out_is_counted(cli, download, tmp_path):
    rows, summary = run_import(cli, download, tmp_path / "m.csv")
    assert "C drops the lid." not in rows.column("text")
    assert summary["left_out"] == {
        "annotator was unsure": 2,
        "timestamp is missing or outside the take": 1,
        "no text": 1,
        "annotation pass is rejected": 1,
        "take is dropped": 1,
        "take is not in takes.json": 1,
        "exo view: no best camera": 1,
        "exo view: file is not on disk": 1,
        "ego view: action is not visible in it": 5 + 4 * 4,
    }


def test_v1_metadata_give_the_same_rows(cli, download, tmp_path):
    for name in ("annotations", "takes"):
        (tmp_path / name).symlink_to(download / name)
    v2 = (download / "takes.json").read_text()
    (tmp_path / "takes.json").write_text(v2.replace('"takes/', '"'))
    old, _ = run_import(cli, tmp_path, tmp_path / "m.csv")
    new, _ = run_import(cli, download, tmp_path / "m.csv")
    assert old.path == [path.replace(str(download), str(tmp_path)) for path in new.path]

    result = cli("data", "import", "egoexo", tmp_path, "-o", tmp_path / "takes.json", fails=True)
    assert "an input of this command" in result.stderr


def test_annotations_alone_and_damaged(cli, download, tmp_path):
    shutil.copytree(download / "annotations", tmp_path / "annotations")
    shutil.copy(download / "takes.json", tmp_path)
    rows, summary = run_import(cli, tmp_path, tmp_path / "m.csv")
    assert summary["missing_media"] == len(set(rows.path))

    (tmp_path / "annotations/atomic_descriptions_val.json").unlink()
    result = cli("data", "import", "egoexo", tmp_path, "-o", tmp_path / "m.csv")
    assert "atomic_descriptions_val.json is missing" in result.stderr

    (tmp_path / "takes.json").write_text('[{"name": "x"}]')
    result = cli("data", "import", "egoexo", tmp_path, "-o", tmp_path / "m.csv", fails=True)
    assert "takes.json: not Ego-Exo4D's format (no key 'take_uid')" in result.stderr


def test_from_download_to_metrics_by_domain(cli, english, encoder, download, tmp_path):
    manifest, cache, run = tmp_path / "m.csv", tmp_path / "cache", tmp_path / "run"
    cli("data", "import", "egoexo", download, "-o", manifest)
    cli("data", "label", manifest, "-o", manifest)
    cli("data", "split", manifest, "-o", manifest)
    rows = read_manifest(manifest)
    assert set(rows.condition) == {"open", "cover", "lift", ""}
    splits_of = defaultdict(set)
    for event, split in zip(rows.column("event"), rows.split, strict=True):
        splits_of[event].add(split)
    assert all(len(splits) == 1 for splits in splits_of.values())

    cli("extract", manifest, "-o", cache, "--encoder", encoder, "--frames", 4)
    assert len(FeatureCache(cache)) == len(rows)
    cli("train", cache, "-o", run, "--set", "epochs=1", "--set", "width=32")
    metrics = json.loads(cli("eval", run, "--by", "domain", "--json").stdout)
    assert metrics["by"].keys() == {"Cooking", "Health"}
    assert 0 <= metrics["auc"] <= 100


def test_ready_made_features(cli, encoder, download, tmp_path):
    (download / "features/maws_clip_2b").mkdir(parents=True)
    seconds = torch.arange(SECONDS * 30).div(30)[:, None].expand(-1, TINY_DIM).clone()
    torch.save(seconds, download / "features/maws_clip_2b/no_exo_aria01_rgb.pt")
    rows, _ = run_import(cli, download, tmp_path / "m.csv", "--features", "maws_clip_2b")
    assert (len(rows), rows.start[0], rows.end[0]) == (1, 3, 7)
    flags = ("--fps", 30, "--frames", 4, "--encoder", encoder)
    cli("cache", "import", tmp_path / "m.csv", "-o", tmp_path / "c", *flags)
    assert FeatureCache(tmp_path / "c").features[0][:, 0].tolist() == [3.5, 4.5, 5.5, 6.5]
