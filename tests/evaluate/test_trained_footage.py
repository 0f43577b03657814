"""Footage that a run trained on gives no figure that passes as clean."""

import json
import shutil

import numpy as np
import pytest
from support.media import write_manifest, write_video

import dhd

SPLITS = ["train"] * 4 + ["val"] * 2 + ["test"] * 4
PAIRS = [("open", "door"), ("lift", "jar"), ("open", "jar"), ("open", "door")]
PAIRS += [("open", "door"), ("lift", "door")] * 3
TRAIN = "--head", "linear", "--set", "epochs=1"


def rows(**columns):
    """Ten clips of one second, back to back."""
    return [
        {"path": "take.mp4", "start": i, "end": i + 1, "verb": verb, "noun": noun, "split": split}
        | columns
        for i, ((verb, noun), split) in enumerate(zip(PAIRS, SPLITS, strict=True))
    ]


def with_overlaps(clips):
    """A test clip that is a train clip, one that overlaps one, and such a val clip."""
    late = {"start": 3.5, "end": 4.5}
    copies = ({"split": "test"}, late | {"split": "test"}, late | {"split": "val"})
    return clips + [clips[3] | changes for changes in copies]


@pytest.fixture
def make(cli, clip, tmp_path, monkeypatch):
    """Extracts rows into a cache of that name."""
    monkeypatch.chdir(tmp_path)
    frames = np.random.default_rng(0).integers(0, 255, (20, 32, 32, 3), np.uint8)
    (tmp_path / "media").mkdir()
    write_video(tmp_path / "media/take.mp4", list(frames), fps=2)

    def make(name, clips, *flags, folder="media"):
        clips = [row | {"path": f"{folder}/take.mp4"} for row in clips]
        write_manifest(tmp_path / f"{name}.csv", clips)
        flags += ("--encoder", clip, "--frames", 2, "--workers", 1, "--device", "cpu")
        cli("extract", f"{name}.csv", "-o", name, *flags)

    return make


def evaluate(cli, *arguments):
    result = json.loads(cli("eval", *arguments, "--json").stdout)
    return result["seen_samples"] + result["unseen_samples"], result.get("trained_on")


def test_overlaps_are_left_out_and_counted(cli, make, tmp_path):
    make("cache", with_overlaps(rows()))
    cli("train", "cache", "-o", "run", *TRAIN)
    assert evaluate(cli, "run") == (4, {"left_out": 2, "counted": 0})
    assert "2 are left out" in cli("eval", "run").stdout
    assert evaluate(cli, "run", "--split", "train") == (4, None)
    run = dhd.Run.load("run")
    validation, again = run.validation["closed"], run.evaluate(split="val")
    assert (validation["seen_samples"], validation["auc"]) == (1, again.auc)
    sweep = json.loads(cli("sweep", "cache", "-o", "sweep", "--seeds", 0, *TRAIN, "--json").stdout)
    assert sweep["results"][0]["test"]["closed"]["auc"]["mean"] == run.evaluate().auc

    shutil.copytree("media", "copy")
    shutil.rmtree("cache")
    shifted = [c | {"start": c["start"] + 0.5, "split": "test"} for c in rows()]
    make("other", shifted, folder="copy")
    make("timeline", shifted, "--timeline", "--fps", 2, folder="copy")
    for cache in ("other", "timeline"):
        assert evaluate(cli, "run", "--cache", cache) == (6, {"left_out": 4, "counted": 0})
    write_manifest(tmp_path / "copy/few.csv", shifted[:4])
    refused = cli("eval", "run", "--cache", "other", "--manifest", "copy/few.csv", fails=True)
    assert "trained on the footage of all 4 test clips" in refused.stderr


def test_a_protocol_counts_its_overlaps_only_for_a_run_that_followed_it(cli, make, tmp_path):
    clips = with_overlaps(rows(split_protocol="paper"))
    make("cache", clips)
    cli("train", "cache", "-o", "run", *TRAIN)
    assert evaluate(cli, "run") == (6, {"left_out": 0, "counted": 2})
    clips[0]["split"] = "test"
    write_manifest(tmp_path / "media/resplit.csv", clips)
    assert evaluate(cli, "run", "--manifest", "media/resplit.csv")[1]["left_out"] == 3


@pytest.mark.parametrize(("protocol", "samples"), [("", 4), ("paper", 6)])
def test_another_models_scores_are_judged_on_the_same_clips(cli, tmp_path, protocol, samples):
    clips = with_overlaps(rows(split_protocol=protocol))
    manifest, scores = write_manifest(tmp_path / "m.csv", clips), tmp_path / "scores.npy"
    np.save(scores, np.random.default_rng(0).normal(size=(len(clips), 2, 2)))
    assert evaluate(cli, "--scores", scores, "--manifest", manifest)[0] == samples


def test_an_early_run_finds_its_footage_through_its_cache(cli, make):
    make("cache", with_overlaps(rows()))
    cli("train", "cache", "-o", "run", *TRAIN)
    run = dhd.Run.load("run")
    run._train_footage = None
    assert run.evaluate().trained_on == {"left_out": 2, "counted": 0}


def test_imported_videos_are_known_by_path_unless_their_features_differ(
    cli, sentences, tmp_path, monkeypatch
):
    def imported(name, clips, seed):
        write_manifest(tmp_path / "m.csv", clips)
        np.save("f.npy", np.random.default_rng(seed).normal(size=(len(clips), 8)))
        cli("cache", "import", "m.csv", "f.npy", "-o", name, "--text-encoder", sentences)

    monkeypatch.chdir(tmp_path)
    imported("cache", rows(), 0)
    cli("train", "cache", "-o", "run", *TRAIN)
    imported("shifted", [c | {"start": c["start"] + 0.5, "split": "test"} for c in rows()], 1)
    assert evaluate(cli, "run", "--cache", "shifted") == (6, {"left_out": 4, "counted": 0})
    imported("namesake", [clip | {"split": "test"} for clip in rows()], 2)
    assert evaluate(cli, "run", "--cache", "namesake") == (10, None)
    imported("untimed", rows(start="", end=""), 3)
    cli("train", "untimed", "-o", "untimed-run", *TRAIN)
    assert evaluate(cli, "untimed-run") == (4, None)


@pytest.mark.parametrize(
    ("flags", "add", "moves_too"),
    [((), ["--add"], False), ((), [], True), (("--timeline", "--fps", 2), ["--add"], True)],
)
def test_a_runs_manifest_follows_media_that_moved(cli, make, tmp_path, flags, add, moves_too):
    make("cache", rows(), *flags)
    labels = tmp_path / ("media/labels.csv" if moves_too else "labels.csv")
    write_manifest(labels, rows(path="take.mp4" if moves_too else "media/take.mp4"))
    cli("train", "cache", "-o", "run", "--manifest", labels, *TRAIN)
    shutil.move("media", "moved")
    cli("extract", "moved", "-o", "cache", "--workers", 1, "--device", "cpu", *add)
    assert set(dhd.FeatureCache("cache").rows.path) == {str(tmp_path / "moved/take.mp4")}
    hits = dhd.Run.load("run").search(condition="open", top=3)
    assert {str(hit.path) for hit in hits} == {str(tmp_path / "moved/take.mp4")}
    assert evaluate(cli, "run") == (4, None)
