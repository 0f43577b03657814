import csv
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.server import serving
from support.synthetic import word_vector

import dhd
from benchmarks.shared.write_cache import write_cache
from dhd.base.files import replacing
from dhd.manifest.label_file import Change, ConflictError, LabelFile
from dhd.manifest.labels import Label
from dhd.manifest.read_write import read_manifest

_SAVER = """
import itertools, pathlib, sys
from dhd.manifest.label_file import Change, LabelFile
from dhd.manifest.labels import Label
from dhd.manifest.read_write import read_manifest
labels = LabelFile(pathlib.Path(sys.argv[1]), read_manifest([{"path": "a.mp4"}]))
for i in itertools.count():
    labels.save([Change(Label(sys.argv[2], i, i + 1, "open", "door"))])
    print(i, flush=True)
"""
NO_LABELS = read_manifest([{"path": "a.mp4"}])


def said(file):
    rows = read_manifest(file)
    return list(zip(rows.condition, rows.object, rows.split, strict=True))


def test_corrections_train_with_the_labels_that_the_cache_had(run, clips, file, train):
    cache = dhd.FeatureCache(clips)
    wanted = list(zip(cache.rows.condition, cache.rows.object, cache.rows.split, strict=True))
    (file.parent / "labels-run").mkdir()
    (file.parent / "labels-run/notes.txt").touch()
    with serving(run, labels=file) as client:
        client.correct(4, "open door")
        client.correct(5, "close lemno")
        wanted[4:6] = ("open", "door", "val"), ("close", "lemno", "train")  # which train lacked
        assert said(file) == wanted
        client.correct(5, "close lemon")
        assert said(file)[5] == ("close", "lemon", "val")  # a typing error leaks no clip
        client.correct(5, "close lemno")
        cells = [cell for row in csv.reader(file.open(encoding="utf-8-sig")) for cell in row]
        assert not [cell for cell in cells if cell.startswith("=")]

        before = client.json("/api/search?like-row=9")
        train(*client.json("/page/labels")["commands"])
        retrained = dhd.Run.load(file.parent / "labels-run-2", device="cpu")
        hits = retrained.search(object="lemno", cache=clips)
        assert [hit["score"] for hit in client.json("/api/search?object=lemno")] == [
            hit.score for hit in hits
        ]
        assert not client.json("/page/results?object=lemno")["reading"]["object"]["new"]
        assert client.json("/api/search?like-row=9&model=given") == before


def test_two_labels_on_unlabelled_clips_train_and_train_again(tmp_path, file, train):
    rows = read_manifest([{"path": tmp_path / f"{i}.jpg"} for i in range(6)])
    text = {"condition": {"red": word_vector("red", 8)}}
    text["object"] = {word: word_vector(word, 8) for word in ("cup", "box", "tap")}
    features = np.random.default_rng(0).normal(size=(6, 1, 8))
    with serving(
        write_cache(tmp_path / "cache", rows, [features], text).path, labels=file
    ) as client:
        client.label(3, "red cup")
        assert "two" in client.json("/page/training")["problem"]
        for row, word in ((5, "box"), (1, "tap")):
            client.label(row, f"red {word}")
            assert client.json("/page/training")["problem"] is None
            assert client.json("/page/state")["run_is_behind"] == (word == "tap")
            train(*client.json("/page/labels")["commands"])
            assert not client.json("/page/state")["run_is_behind"]
            (answer,) = client.json(f"/api/predict?row={row}&top=1")
            assert (answer["path"], answer["predictions"][0]["object"]) == (rows.path[row], word)


def test_a_spreadsheets_columns_rows_and_edits_are_kept(timeline, media, file):
    lines = [
        "\ufeffMy labels",
        "Notes;Path;clip_start;clip_end;Verb;Noun",
        f'"café; ""good""";{media}/a.mp4;4,5;0:08;Open;Door',
        "",
        f"=1+1;{media}/b.avi;1;2;;",
    ]
    file.write_bytes("\r\n".join([*lines, ""]).encode())
    file.chmod(0o640)
    with serving(timeline, labels=file) as client:
        save = client.correct(0, "open box", 4.5, 8)
        client.label(1, "peel lemon", 10.125, 14)
        assert said(file) == [("open", "box", "train"), ("", "", ""), ("peel", "lemon", "train")]
        assert read_manifest(file).start.tolist() == [4.5, 1, 10.125]
        with file.open("ab") as edited:
            edited.write(f"typed;{media}/b.avi;20;22;wash;cup;test;\r\n".encode())
        client.undo(save)
        client.undo(client.label(1, "wash tap", 21, 23))
        client.remove(client.label_at(1, 10.125, 14))
        assert file.read_bytes().decode().split("\r\n") == [
            lines[0],
            lines[1] + ";split;dhd_id;labelled_at",
            lines[2].replace("Door", "door") + f";train;{save['steps'][0]['after']['id']}-2;",
            "",
            lines[4] + ";;;",
            f"typed;{media}/b.avi;20;22;wash;cup;test;",
            "",
        ]
        assert file.stat().st_mode & 0o777 == 0o640
        client.label(1, "open door", 21, 23)
        assert said(file)[-1] == ("open", "door", "test")  # it overlaps held-out footage

        file.write_bytes(broken := file.read_bytes().replace(b"0:08", b"soon"))
        assert "row 3" in client.label(0, "wash cup", 20, 24, status=400)["error"]
        assert "row 3" in client.json("/page/state")["labels"]["problem"]
        assert file.read_bytes() == broken
        assert client.json("/page/results?text=open+door")["hits"]


@pytest.mark.parametrize("times", [',"1,002.5"', '"0,5",1002.5', '"0,5","1.002,5"', ",1002.5"])
def test_a_new_time_reads_back_whatever_the_files_decimal_mark(file, times):
    file.write_text(f"Path,Start,End,Labelled at\nold.mp4,{times},\n")
    label = Label(str(file.parent / "a.mp4"), 1.125, 2, "open", "door")
    LabelFile(file, NO_LABELS).save([Change(label)])
    rows = read_manifest(file)
    assert (rows.start[1], rows.end.tolist(), len(rows.extra)) == (1.125, [1002.5, 2], 2)


@pytest.mark.parametrize(
    "table", ["start_ms,end_ms\na.mp4,500,2000", "onset,duration\na.mp4,.5,1.5"]
)
def test_a_label_moves_in_a_file_whose_times_are_converted(file, table):
    file.write_text(f"path,{table}\n")
    labels, label = LabelFile(file, NO_LABELS), Label(str(file.parent / "a.mp4"), 0.5, 2, "a", "b")
    ((_, label, _),) = labels.save([Change(label)]).steps
    labels.save([Change(label._replace(end=3), label.version)])
    rows = read_manifest(file)
    assert (rows.start.tolist(), rows.end.tolist()) == ([0.5], [3])


def test_words_that_a_cell_could_mean_otherwise_read_back(file):
    words = ["none", "n/a", "salt/pepper", "salt", "pepper", "a;b", "#ref!"]
    labels = LabelFile(file, NO_LABELS)
    for start, word in enumerate(words):
        labels.save([Change(Label("/a.mp4", start, start + 1, "take", word))])
    assert read_manifest(file).object == words


def test_a_new_word_moves_no_clip_if_a_train_clip_gets_it_too(file):
    file.write_text("path,split\n/a.jpg,test\n/b.jpg,train\n")
    changes = [Change(Label(path, None, None, "red", "cup")) for path in ("/a.jpg", "/b.jpg")]
    LabelFile(file, NO_LABELS).save(changes)
    assert read_manifest(file).split == ["test", "train"]


def test_text_like_a_formula_reads_back_as_it_was(file):
    rows = read_manifest([{"path": "a.mp4", "split": "val", "id": "-Xy_3", "=note": "@home"}])
    LabelFile(file, rows).save([Change(Label(rows.path[0], None, None, "open", "door"))])
    cells = [cell for row in csv.reader(file.open(encoding="utf-8-sig")) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@", "-"))]
    assert (read_manifest(file).id, read_manifest(file).extra["=note"]) == (["-Xy_3"], ["@home"])


def test_a_manifest_may_know_the_clips_by_other_paths(tmp_path, file):
    (old := tmp_path / "old").mkdir()
    file.write_text("path,condition,object,split\na.jpg,open,door,test\nb.jpg,open,cup,train\n")
    rows = read_manifest(shutil.copy(file, old))
    text = {"condition": {"open": np.ones(8)}, "object": {"cup": np.ones(8)}}
    cache = write_cache(old / "cache", rows, [np.ones((2, 1, 8))], text)
    with serving(cache.path, labels=file) as client:
        client.correct(0, "open cup")
    assert said(file) == [("open", "cup", "test"), ("open", "cup", "train")]


def test_an_edit_that_comes_while_the_file_is_read_is_kept(file):
    def edit(rows):
        with replacing(file) as partial:
            partial.write_text("path\ntyped.mp4\n")
        return rows

    file.write_text("path\nold.mp4\n")
    with pytest.raises(ConflictError):
        LabelFile(file, NO_LABELS, edit).save([Change(Label("/a.mp4", 0, 1, "open", "door"))])
    assert file.read_text() == "path\ntyped.mp4\n"


def test_tabs_that_label_at_once_lose_nothing(timeline, file):
    with serving(timeline, labels=file) as one, serving(timeline, labels=file) as other:
        with ThreadPoolExecutor(8) as pool:
            undos = list(
                pool.map(lambda i: (one, other)[i % 2].label(0, "open door", i, i + 1), range(24))
            )
        assert sorted(read_manifest(file).start) == list(range(24))
        assert "'open door'" in other.label(0, "wash cup", 0, 1, status=409)["error"]
        other.correct(0, "wash cup", 0, 1)
        one.undo(undos[0], status=409)
        assert ("wash", "cup", "train") in said(file)
        assert "outside" in one.label(0, "wash cup", 29, 40, status=400)["error"]


def test_a_kill_during_saving_loses_no_saved_label(tmp_path, file):
    file.write_text("path,notes\n" + f"old.mp4,{'x' * 500}\n" * 200)
    names = [str(tmp_path / f"{number}.mp4") for number in range(2)]
    savers = [
        subprocess.Popen([sys.executable, "-c", _SAVER, file, name], stdout=subprocess.PIPE)
        for name in names
    ]
    saved = [[saver.stdout.readline() for _ in range(5)] for saver in savers]
    while not list(tmp_path.glob(".*.partial")):
        assert savers[0].poll() is None
    for saver, lines in zip(savers, saved, strict=True):
        saver.kill()
        lines += saver.communicate()[0].split()
    rows = read_manifest(file)
    wanted = {(name, int(i)) for name, lines in zip(names, saved, strict=True) for i in lines}
    assert wanted <= set(zip(rows.path, rows.start, strict=True))
    assert rows.column("notes").count("x" * 500) == 200

    LabelFile(file, rows).save([Change(Label(names[0], None, None, "=cmd", "-door"))])
    assert said(file)[-1] == ("=cmd", "-door", "train")
    assert ",=cmd" not in file.read_text()
    assert not list(tmp_path.glob(".*.partial"))


def test_a_failed_save_leaves_no_trace(file, monkeypatch):
    file.write_text("path\nold.mp4\n")
    labels, media = LabelFile(file, NO_LABELS), str(file.parent / "a.mp4")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space")))
        with pytest.raises(OSError, match="disk is full"):
            labels.save([Change(Label(media, 0, 1, "open", "door"))])
    with labels.reading() as labelled:
        assert (labelled.of_file(media), labels.lost()) == ([], [])
    assert file.read_text() == "path\nold.mp4\n"
    with pytest.raises(dhd.DhdError, match="--labels"):
        LabelFile(file / "labels.csv", NO_LABELS).save([])
