import json
import shutil

import pytest
import torch
from PIL import Image

from dhd import Run
from dhd.base.errors import DhdError
from dhd.manifest.read_write import read_manifest


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run_import(cli, kind, source, *flags):
    output = source.parent / "out" / "m.csv"
    summary = json.loads(cli("data", "import", kind, source, "-o", output, "--json", *flags).stdout)
    return read_manifest(output), summary


@pytest.fixture
def czsl(tmp_path):
    root = tmp_path / "shoes"
    lists = root / "compositional-split-natural"
    put(lists / "train_pairs.txt", "Faux.Fur Boots.Mid-Calf\nSuede Clogs\nWool Clogs\n")
    put(lists / "val_pairs.txt", "Faux.Fur Clogs\nWool Boots.Mid-Calf\n")
    put(lists / "test_pairs.txt", "Suede Boots.Mid-Calf\nSuede Clogs\n")
    entries = [
        ("x_y/0.jpg", "Faux.Fur", "Boots.Mid-Calf", "train"),
        ("ripe_x/1.jpg", "Suede", "Clogs", "train"),
        ("x_y/2.jpg", "Faux.Fur", "Clogs", "val"),
        ("x_y/3.jpg", "Suede", "Clogs", "val"),
        ("x_y/4.jpg", "Suede", "Boots.Mid-Calf", "test"),
        ("x_y/5.jpg", "NA", "Clogs", "train"),
        ("x_y/6.jpg", "Suede", "Clogs", "NA"),
        ("x_y/7.jpg", "Silk", "Clogs", "test"),
        ("x_y/8.jpg", "Faux.Fur", "Clogs", "train"),
    ]
    for shade, (image, *_) in enumerate(entries):
        put(path := root / "images" / image.replace("ripe_x", "ripe x"))
        Image.new("RGB", (8, 8), (25 * shade, 0, 0)).save(path)
    metadata = [dict(zip(("image", "attr", "obj", "set"), e, strict=True)) for e in entries]
    torch.save(metadata, root / "metadata_compositional-split-natural.t7")
    return root


def test_czsl_lists_define_the_pairs(cli, czsl):
    rows, summary = run_import(cli, "czsl", czsl)
    assert rows.split == ["train", "train", "val", "val", "test"]
    assert (rows.condition[0], rows.object[0]) == ("faux fur", "boots mid-calf")
    assert rows.path[1] == str(czsl / "images/ripe x/1.jpg")
    assert ("wool", "clogs") in rows.pairs["train"]  # listed, without an image
    assert rows.pairs["val"] == [("faux fur", "clogs"), ("wool", "boots mid-calf")]
    assert summary["listed_pairs"] == {"train": 3, "val": 2, "test": 2}
    assert summary["missing_media"] == 0
    assert summary["left_out"] == {
        "attribute or set is NA": 2,
        "pair is in no list": 1,
        "pair is listed only as unseen in another split": 1,
    }


def test_czsl_lists_reach_training_and_evaluation(cli, encoder, czsl):
    run_import(cli, "czsl", czsl)
    out = czsl.parent / "out"
    cli("extract", out / "m.csv", "-o", out / "cache", "--encoder", encoder)
    (out / "m.pairs.csv").unlink()  # the cache has its own copy
    cli("train", out / "cache", "-o", out / "run", "--set", "epochs=1", "--set", "width=32")
    run = Run.load(out / "run")
    seen = [("faux fur", "boots mid-calf"), ("suede", "clogs"), ("wool", "clogs")]
    assert run.vocabulary.pairs(run.head.seen.cpu().numpy()) == seen
    # The images alone would give 3, 3 and 4.
    assert run.evaluate(split="val").candidates == 5
    assert run.evaluate(split="test").candidates == 4
    assert run.evaluate(world="open").candidates == 6


def test_czsl_images_are_found_where_their_archives_unpack(cli, czsl):
    metadata = torch.load(path := czsl / "metadata_compositional-split-natural.t7")
    metadata[0]["_image"] = "Boots/Brand/0.jpg"
    torch.save(metadata, path)
    shutil.rmtree(czsl / "images")
    unpacked = [
        czsl / "ut-zap50k-images/Boots/Brand/0.jpg",
        czsl / "release_dataset/images/ripe x/1.jpg",
    ]
    for image in unpacked:
        put(image)
    assert run_import(cli, "czsl", czsl)[0].path[:2] == list(map(str, unpacked))


def test_pair_lists_follow_a_copy_and_never_apply_when_stale(cli, czsl):
    rows, _ = run_import(cli, "czsl", czsl)
    out = czsl.parent / "out"
    shutil.copy(out / "m.csv", out / "copy.csv")
    assert read_manifest(out / "copy.csv").pairs == rows.pairs

    text = (out / "m.csv").read_text()
    (out / "copy.csv").write_text(text.replace(",val,", ",train,"))
    with pytest.raises(DhdError, match=r"row 4: the pair .* is not in the train list"):
        read_manifest(out / "copy.csv")

    more = text.split("\n", 1)[1]
    (out / "m.csv").write_text(text + "".join(more.replace(".jpg", f"{i}.jpg") for i in range(5)))
    cli("data", "split", out / "m.csv", "-o", out / "m.csv")
    assert read_manifest(out / "m.csv").pairs == {}

    (out / "m.pairs.csv").unlink()
    with pytest.raises(DhdError, match="needs its pair lists"):
        read_manifest(out / "copy.csv")


def assert_is_kept(cli, path, *command):
    before = path.read_bytes()
    assert "an input of this command" in cli("data", *command, path, fails=True).stderr
    assert path.read_bytes() == before


def test_no_output_replaces_an_input(cli, czsl, epic):
    assert_is_kept(
        cli, czsl / "compositional-split-natural/val_pairs.txt", "import", "czsl", czsl, "-o"
    )
    for name in ("train", "verb_classes"):
        assert_is_kept(cli, epic / f"labels/EPIC_100_{name}.csv", "import", "epic", epic, "-o")
    put(lists := epic / "val_pairs.json", '[{"id": "P90_01_0", "verb": "take", "object": "tray"}]')
    for kind in ("epic", "sth-com"):
        assert_is_kept(cli, lists, "import", kind, epic, "-o")
    cli("data", "import", "czsl", czsl, "-o", czsl / "m.csv")
    assert_is_kept(cli, czsl / "m.pairs.csv", "split", czsl / "m.csv", "-o")
    assert_is_kept(cli, czsl / "images/x_y/0.jpg", "stats", czsl / "m.csv", "--plot")


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.os.mkdir, (str(self.path),)


def test_czsl_metadata_cannot_run_code(cli, czsl):
    torch.save([MakesAFolder(czsl / "made")], czsl / "metadata_compositional-split-natural.t7")
    result = cli("data", "import", "czsl", czsl, "-o", czsl / "m.csv", fails=True)
    assert "could run code" in result.stderr
    assert not (czsl / "made").exists()


def test_sth_com(cli, tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        entry = {"id": str(number), "action": "tipping a cup over", "object": "tea cup"}
        entry["verb"] = "Tipping [something] with [something in it] over"
        put(tmp_path / f"lists/data_split/generalized/{split}_pairs.json", json.dumps([entry]))
    put(tmp_path / "media/0.webm")
    put(tmp_path / "media/1/000001.jpg")
    rows, summary = run_import(cli, "sth-com", tmp_path / "lists", "--media", tmp_path / "media")
    assert rows.path == [str(tmp_path / "media" / name) for name in ("0.webm", "1", "2.webm")]
    assert set(rows.condition) == {"tipping something with something in it over"}
    assert (rows.split, rows.id) == (["train", "val", "test"], ["0", "1", "2"])
    assert summary["missing_media"] == 1


@pytest.fixture
def epic(tmp_path):
    root = tmp_path / "epic"
    header = (
        "narration_id,video_id,start_timestamp,stop_timestamp,narration,"
        "verb,verb_class,noun,noun_class\n"
    )
    train = "P90_01_0,P90_01,00:01:02.30,00:01:04.00,start the mill,start,0,mill,1\n"
    val = "P91_101_4,P91_101,00:00:00.00,00:00:01.50,grab tray,grab,1,tray,0\n"
    put(root / "labels/EPIC_100_train.csv", header + train)
    put(root / "labels/EPIC_100_validation.csv", header + val)
    put(root / "labels/EPIC_100_verb_classes.csv", "id,key\n0,turn-on\n1,take\n")
    put(root / "labels/EPIC_100_noun_classes.csv", "id,key\n0,tray:ice:cube\n1,mill:grain\n")
    put(root / "P90/videos/P90_01.MP4")
    put(root / "P91/videos/P91_101.mp4")
    return root


def test_epic(cli, epic):
    rows, summary = run_import(cli, "epic", epic)
    assert (rows.condition, rows.object) == (["turn on", "take"], ["grain mill", "ice cube tray"])
    assert (rows.start.tolist(), rows.end.tolist()) == ([62.3, 0], [64, 1.5])
    assert (rows.split, rows.column("participant")) == (["train", "val"], ["P90", "P91"])
    assert summary["missing_media"] == 0


def test_ek100_com_takes_times_from_epic(cli, epic):
    lists = epic.parent / "com"
    entries = {
        "train": {"id": "P91_101_4", "verb": "take", "object": "tray"},
        "val": {"id": "P99_01_1", "verb": "take", "object": "mill or grain"},
        "test": {"id": "0", "vid": "P90_01_0", "verb": "turn-on", "object": "mill or grain"},
    }
    for split, entry in entries.items():
        put(lists / f"{split}_pairs.json", json.dumps([entry]))
    assert "--annotations" in cli("data", "import", "epic", lists, "-o", "m.csv", fails=True).stderr
    rows, summary = run_import(cli, "epic", lists, "--annotations", epic, "--media", epic)
    assert (rows.id, rows.split) == (["P91_101_4", "P90_01_0"], ["train", "test"])
    assert (rows.condition[1], rows.object[1], rows.start[1]) == ("turn on", "grain mill", 62.3)
    assert rows.pairs["val"] == [("take", "grain mill")]
    assert summary["left_out"] == {"narration id is not in the EPIC annotation files": 1}


@pytest.mark.parametrize(
    ("kind", "needs"),
    [("czsl", ".t7"), ("sth-com", "_pairs.json"), ("epic", "EPIC_100"), ("egoexo", "takes.json")],
)
def test_the_wrong_folder_is_told_what_it_lacks(cli, tmp_path, kind, needs):
    assert (
        needs in cli("data", "import", kind, tmp_path, "-o", tmp_path / "m.csv", fails=True).stderr
    )
