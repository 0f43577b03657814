import csv
import io
import json
import shutil
import time
import zipfile

import av
import pytest
from support import footage
from support.server import serving

import dhd
from dhd.manifest.read_write import read_manifest
from dhd.serve.job import Job

QUERY = "text=open+door&length=4"


def mark(client, query, hit, relevant, status=200):
    marks = [{name: hit[name] for name in ("row", "start", "end")} | {"relevant": relevant}]
    return client.json(f"/api/marks?{query}", {"marks": marks}, status=status)


def table(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_saved_marks_rank_as_they_do_for_the_command(cli, timeline, file):
    marks = file.with_name("labels-marks.csv")
    with serving(timeline, labels=file) as client:
        first, second, third = hits = client.json(f"/api/search?{QUERY}&top=3")
        for hit, relevant in ((first, False), (third, False), (second, True)):
            assert mark(client, QUERY, hit, relevant)[0]["relevant"] is None
        assert mark(client, "text=Open++Door", first, True)[0]["relevant"] is False
        mark(client, QUERY, second, None)
        mark(client, "text==peel+lemon", second, False)
        saved = client.json(f"/api/marks?{QUERY}")
        assert [(one["start"], one["relevant"]) for one in saved] == [
            (third["start"], False),
            (first["start"], True),
        ]
        assert len(table(marks.read_bytes())) == 3 and ",=" not in marks.read_text()

        flags = "open door", "--length", 4, "--marks", marks, "--json", "--device", "cpu"
        ranked = client.json(f"/api/search?{QUERY}&marks=true")
        assert ranked == json.loads(cli("search", timeline, *flags).stdout)
        assert ranked[0]["start"] == second["start"] and ranked[0]["score"] != second["score"]
        assert client.json(f"/api/search?{QUERY}&top=3") == hits
        assert "query" in mark(client, "", first, True, status=400)["error"]


def test_marks_of_an_example_belong_to_it_and_train_nothing(timeline, file):
    like = "like-row=0&start=4&end=8"
    with serving(timeline, labels=file) as client:
        (hit,) = client.json(f"/api/search?{like}&top=1")
        mark(client, like, hit, True)
        assert len(client.json(f"/api/marks?{like}")) == 1
        assert client.json("/api/marks?like-row=0&start=20&end=24") == []
        assert "--marks" not in client.json("/page/labels")["commands"][0]


def test_a_marks_file_of_ones_own_keeps_its_rows_and_columns(timeline, media, file):
    marks = file.with_name("labels-marks.csv")
    marks.write_text(
        f"Note;Path;Start;End;Relevant;Query\nmine;{media}/a.mp4;4,5;8;yes;open door\n"
    )
    with serving(timeline, labels=file) as client:
        mark(client, QUERY, {"row": 1, "start": 22.5, "end": 26}, False)
        assert [one["start"] for one in client.json(f"/api/marks?{QUERY}")] == [4.5, 22.5]
    assert marks.read_text().splitlines()[1:] == [
        f"mine;{media}/a.mp4;4,5;8;yes;open door",
        f";{media}/b.avi;22,5;26;0;open door",
    ]


@pytest.mark.parametrize(("how", "kept"), [("restore", [False, True]), ("dismiss", [True, True])])
def test_marks_that_an_older_copy_drops_are_offered_back(timeline, file, how, kept):
    marks = file.with_name("labels-marks.csv")
    with serving(timeline, labels=file) as client:
        first, second, third = client.json(f"/api/search?{QUERY}&top=3")
        for hit in (first, second):
            mark(client, QUERY, hit, True)
        older = marks.read_bytes()
        for hit, relevant in ((first, False), (second, None), (third, False), (third, True)):
            mark(client, QUERY, hit, relevant)
        assert client.json("/page/state")["lost_marks"] == 0
    marks.write_bytes(older)
    with serving(timeline, labels=file) as client:
        assert client.json("/page/state")["lost_marks"] == 3
        client.json(f"/page/marks/{how}", {})
        assert client.json("/page/state")["lost_marks"] == 0
        assert [one["relevant"] for one in client.json(f"/api/marks?{QUERY}")] == kept


def test_a_run_trained_on_marks_is_found_again(timeline, file, train):
    with serving(timeline, labels=file) as client:
        for hit, relevant in zip(client.json(f"/api/search?{QUERY}&top=3"), (1, 1, 0), strict=True):
            mark(client, QUERY, hit, bool(relevant))
        client.label(1, "peel lemon", 10, 14)
        assert client.json("/page/training")["problem"] is None
        train(*client.json("/page/labels")["commands"])
    assert dhd.Run.load(file.with_name("labels-run")).vocabulary.objects == ("door", "lemon")
    with serving(timeline, labels=file) as client:
        state = client.json("/page/state")
        assert (state["models"][0]["name"], state["run_is_behind"]) == ("labels-run", False)
        mark(client, QUERY, {"row": 0, "start": 26, "end": 30}, False)
        assert client.json("/page/state")["run_is_behind"]


def test_a_sentence_learnt_whole_is_suggested_only_as_itself(monkeypatch, file, train):
    monkeypatch.setattr(footage, "CONDITIONS", (*footage.CONDITIONS, "shows"))  # to be embedded
    videos = {"a.mp4": footage.planted(60, [(8, 16, "open door"), (40, 48, "open door")])}
    with serving(footage.timeline_cache(file.with_name("c"), videos).path, labels=file) as client:
        for start in (8, 40):
            assert client.json("/page/training")["problem"]
            mark(client, "text=door", {"row": 0, "start": start, "end": start + 8}, True)
        train(*client.json("/page/labels")["commands"])
        assert client.json("/page/words")["examples"] == ["door"]
        found = client.json("/page/results?text=Door&top=1")
        assert found["reading"]["is_whole"]
        assert found["hits"][0]["suggestion"] == {"condition": "shows", "object": "door"}
        for query in ("text=peel+lemon", "like-row=0&start=10&end=14"):
            assert client.json(f"/page/results?{query}&top=1")["hits"][0]["suggestion"] is None


def test_clips_download_past_a_missing_file(client):
    hits = [{"row": row, "score": 0.5} for row in (46, 2)]
    reply = client.send("/page/download?text=peel", {"hits": hits, "form": "clips"})
    assert "gone.mp4" in reply.getheader("Dhd-Problem")
    with zipfile.ZipFile(io.BytesIO(reply.body)) as archive:
        assert sorted(archive.namelist()) == ["01-b-12.0s.mp4", "hits.csv"]
        assert [row["start"] for row in table(archive.read("hits.csv"))] == ["12.0", ""]
        with av.open(archive.open("01-b-12.0s.mp4")) as clip:
            assert clip.streams.video[0].frames == 10


def test_downloaded_labels_work_in_another_folder(timeline, media, tmp_path):
    with serving(timeline, labels=(file := media / "moved-labels.csv")) as client:
        client.json("/page/labels/file", status=404)
        client.label(0, "open door", 4, 8)
        (tmp_path / "copy.csv").write_bytes(client.send("/page/labels/file").body)
    assert table(file.read_bytes())[0]["path"] == "a.mp4"
    assert read_manifest(tmp_path / "copy.csv").path == [str(media / "a.mp4")]


def test_a_typed_label_that_training_would_skip_is_listed_as_such(timeline, media, file):
    rows = f"{media}/a.mp4,4,8,open,door,train", f"{media}/a.mp4,20,24,wash,cup,"
    file.write_text("\n".join(["path,start,end,condition,object,split", *rows]))
    with serving(timeline, labels=file) as client:
        (label,) = client.json("/page/labels")["faulty"]["labels"]
        assert label["object"] == "cup" and "split is empty" in label["fault"]


def test_a_job_tells_its_error_and_runs_nothing_after_it(tmp_path):
    job = Job([["train", str(tmp_path), "--seed", "x"], ["--help"]])
    while job.state == "running":
        time.sleep(0.02)
    assert job.progress()["state"] == "failed" and "--seed" in job.progress()["line"]


@pytest.mark.parametrize("content", [b"", b"#EXTM3U\na.mp4\n"])
def test_only_a_picture_is_taken_as_an_example(client, content):
    assert "not a picture" in client.json("/page/pictures", content, status=400)["error"]
    assert "again" in client.json("/page/results?picture=../../a", status=404)["error"]


def test_a_replaced_file_is_not_shown_for_its_hits(resnet, media, tmp_path):
    shutil.copy(media / "a.mp4", video := tmp_path / "a.mp4")
    rows = [{"path": video, "start": 0, "end": 1}]
    cache = dhd.build_cache(rows, tmp_path / "cache", encoder=resnet, frames=1, device="cpu")
    with serving(cache.path) as client:
        client.json("/media/0")
        shutil.copy(media / "b.avi", video)
        assert "has changed" in client.json("/media/0/picture", status=400)["error"]
