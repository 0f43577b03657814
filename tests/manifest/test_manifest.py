import csv
import datetime
import json
import math
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from dhd.base.errors import DhdError
from dhd.manifest.read_write import read_manifest, read_manifest_table, rewrite_manifest, save_rows

CLEAN = """path,start,end,condition,object,split,domain
clips/a.mp4,0.5,1.25,pick up,knife,train,Cooking
clips/é.mp4,1200.5,1202,open,café door,val,Bike Repair
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",250")
SAVED_AS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200,5", "1.200,5"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "separator line": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "title": 'My clips, "final\nPath:,/data\n\n' + CLEAN.replace("My", ""),
    "blank rows": CLEAN.replace("Cooking\n", "Cooking\n\n,,,,,,\n  \n") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "header case": CLEAN.replace("path,start,end", "PATH,Start,End "),
    "aliases": CLEAN.replace("start,end,condition,object", "start_time,End (s),Verb,noun"),
    "windows paths": CLEAN.replace("clips/", ".\\clips\\"),
    "clock": CLEAN.replace("1200.5", "00:20:00.50").replace("1202", "20:02"),
    "label case": CLEAN.replace("pick up", " Pick\u00a0 UP").replace("train", "Train"),
    "decomposed accents": CLEAN.replace("café", "cafe\u0301"),
    "decomposed accents in a path": CLEAN.replace("é.mp4", "e\u0301.mp4"),
    "full-width and invisible letters": CLEAN.replace("open", "\uff4f\uff50en\u200b"),
    "a separator after one row": CLEAN.replace("Cooking", "Cooking,"),
    "two files joined": CLEAN.replace("Cooking\n", f"Cooking\n{CLEAN.splitlines()[0]}\n"),
}


def read(tmp_path, text, name="m.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_manifest(tmp_path / name)


def assert_is_clean(rows, folder):
    assert rows.path == [str(folder / "clips/a.mp4"), str(folder / "clips/é.mp4")]
    assert (rows.start.tolist(), rows.end.tolist()) == ([0.5, 1200.5], [1.25, 1202])
    assert (rows.condition, rows.object) == (["pick up", "open"], ["knife", "café door"])
    assert rows.split == ["train", "val"]
    assert rows.extra == {"domain": ["Cooking", "Bike Repair"]}


@pytest.mark.parametrize("text", [CLEAN, *SAVED_AS.values()], ids=["clean", *SAVED_AS])
def test_manifests_as_people_save_them(tmp_path, text):
    assert_is_clean(read(tmp_path, text), tmp_path)


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.jsonl", "deeper/out.xlsx"])
def test_a_rewritten_manifest_means_the_same(tmp_path, name):
    read(tmp_path, SEMICOLONS)
    rewrite_manifest(read_manifest_table(tmp_path / "m.csv"), tmp_path / name, {})
    assert_is_clean(read_manifest(tmp_path / name), tmp_path)


def test_rewriting_standardises_names_and_leaves_other_columns(tmp_path):
    row = {"Path": "a.mp4", "Verb": "Open", "text": " =1+1 ", "n": 7, "tags": ["x"], "zip": "007"}
    read(tmp_path, json.dumps(row), "m.jsonl")
    rewrite_manifest(read_manifest_table(tmp_path / "m.jsonl"), tmp_path / "o.jsonl", {})
    row["path"], row["condition"] = row.pop("Path"), row.pop("Verb")
    assert json.loads((tmp_path / "o.jsonl").read_text()) == row


def test_rewriting_keeps_numbers_flags_and_nulls(tmp_path):
    rows = [{"path": "a", "n": 7, "x": 0.25, "flag": True}, {"path": "b", "n": None, "x": "007"}]
    read(tmp_path, "\n".join(map(json.dumps, rows)), "m.jsonl")
    for source, output in (("m.jsonl", "o.jsonl"), ("m.jsonl", "m.xlsx"), ("m.xlsx", "m.xlsx")):
        rewrite_manifest(read_manifest_table(tmp_path / source), tmp_path / output, {})
    written = list(map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines()))
    assert written == [rows[0], rows[1] | {"flag": None}]
    sheet = openpyxl.load_workbook(tmp_path / "m.xlsx").active
    assert list(sheet.values)[1:] == [("a", 7, 0.25, True), ("b", None, "007", None)]


@pytest.mark.parametrize("name", ["m.parquet", "m.xlsm", "folder/"])
def test_an_output_that_could_not_be_read_is_refused(cli, tmp_path, name):
    result = cli("data", "split", tmp_path / "m.csv", "-o", tmp_path / name, fails=True)
    assert "End its name in .csv" in result.stderr


def test_writing_onto_a_workbook_costs_no_sheet(cli, tmp_path):
    book = openpyxl.Workbook()
    for row in [["verb", "noun"], *[[verb, noun] for verb in "ab" for noun in "xy"] * 5]:
        book.active.append(row)
    book.create_sheet("Blank")
    book.save(path := tmp_path / "m.xlsx")
    cli("data", "split", path, "-o", path)
    book.create_sheet("Notes").append(["keep me"])
    book.save(path)
    assert "'Notes'" in cli("data", "split", path, "-o", path, fails=True).stderr
    assert openpyxl.load_workbook(path)["Notes"]["A1"].value == "keep me"


def test_workbook_times_and_dates_are_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["path", "start", "end", "day"])
    book.active.append(["a", datetime.time(1, 2), datetime.time(1, 2), datetime.date(2024, 3, 5)])
    book.active["B2"].number_format = "h:mm"
    book.save(tmp_path / "m.xlsx")
    rows = read_manifest(tmp_path / "m.xlsx")
    assert (rows.start[0], rows.end[0], rows.column("day")) == (62, 3720, ["2024-03-05"])


def test_workbook_with_title_times_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the clips"])
    sheet = book.create_sheet("Clips")
    sheet.append(["Kitchen clips"])
    sheet.append([])
    sheet.append(["Path", "Start", "End", "Verb", "id"])
    sheet.append(["a.mp4", datetime.time(0, 1, 2, 500_000), datetime.timedelta(hours=25), "cut", 7])
    sheet.append(["b.mp4", None, 2.5, None, 8.0])
    sheet.merge_cells("D4:D5")
    book.save(tmp_path / "m.xlsx")
    rows = read_manifest(tmp_path / "m.xlsx")
    assert (rows.condition, rows.id, rows.lines.tolist()) == (["cut", "cut"], ["7", "8"], [4, 5])
    assert (rows.start[0], rows.end.tolist()) == (62.5, [90_000, 2.5])

    sheet["C5"] = "=B4+1"
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(DhdError, match="cell C5: a formula without a stored result"):
        read_manifest(tmp_path / "m.xlsx")


def test_a_huge_cell_is_read_or_refused_for_its_length(tmp_path):
    huge, limit = "x" * 10_000_000, csv.field_size_limit()
    assert len(read(tmp_path, CLEAN.replace("Cooking", huge)).extra["domain"][0]) == len(huge)
    assert csv.field_size_limit() == limit
    with pytest.raises(DhdError, match="Row 2 has a cell of over 32,767 characters"):
        rewrite_manifest(read_manifest_table(tmp_path / "m.csv"), tmp_path / "m.xlsx", {})
    with pytest.raises(DhdError, match=r"row 2: the object 'x{80}' is 200,000 characters long"):
        read(tmp_path, CLEAN.replace("knife", huge[:200_000]))


def test_only_the_path_is_required(tmp_path):
    rows = read(tmp_path, "path\nred, blue.mp4\n/data/../b.jpg\n")
    assert rows.path == [str(tmp_path / "red, blue.mp4"), "/b.jpg"]
    assert rows.condition == rows.split == rows.id == ["", ""]
    assert math.isnan(rows.start[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,verb\n", "no rows"),
        (CLEAN.replace("path", "paths"), "no column 'path'.*Did you mean 'paths'"),
        (CLEAN.replace("domain", "Split"), "two columns named"),
        (
            CLEAN.replace("condition", "verb").replace("domain", "attr"),
            "each could be the condition",
        ),
        (CLEAN.replace("val,", "validation,"), "row 3: .*'validation'.*Did you mean 'val'"),
        (CLEAN.replace("0.5,1.25", "2,1.25"), "row 2: the clip ends at 1.25 s"),
        (CLEAN.replace(",0.5", ",-1"), "row 2: start is '-1'"),
        (CLEAN.replace("1202", "inf"), "row 3: end is 'inf'"),
        (CLEAN.replace("1202", "00:61:00"), "row 3: end is '00:61:00'"),
        (CLEAN.replace("1202", '"1,202"'), "could be 1.202 or 1202 seconds"),
        (SEMICOLONS.replace("1202", "1.202"), "could be 1.202 or 1202 seconds"),
        (CLEAN.replace("1.25", "1,25"), "row 2: 8 cells, but the header has 7"),
        (CLEAN.replace("knife", '"knife'), "row 2: a quotation mark is unclosed"),
        (CLEAN + "c.mp4;1;2;cut;bread;test;Cooking\n", "row 4: the whole row is in one cell"),
        (CLEAN.replace("knife", "#N/A"), "row 2: the object '#N/A' is a spreadsheet's error"),
        (CLEAN.replace("clips/a.mp4", ""), "row 2: the path '' is empty"),
        (CLEAN.replace("clips/a.mp4", "s3://bucket/a.mp4"), "row 2: .*URL"),
        (CLEAN.replace("clips/a.mp4", "D:\\clips\\a.mp4"), "row 2: .*Windows drive"),
        (CLEAN + "Total,1201,1203.25,,,,\n", "row 4: this is a row of totals"),
        ("path,verb,noun,split\na,cut egg,train\n", "row 2: 3 cells, but the header has 4"),
        ("path,verb,noun,room\na,cut,egg,bar\nb,cut egg,bar\n", "row 3: 3 cells"),
        ("path,start,end,note\na,0,1,\na,1,2,5,\n", "row 3: 5 cells, but the header has 4"),
        (CLEAN.replace("split", "spilt"), "'spilt', but none named 'split'"),
        (CLEAN.replace("object", "Nouns"), "'Nouns', but none named 'object'"),
        (CLEAN.replace("knife", "None"), "row 2: .*'none' in single quotes"),
        (CLEAN.encode("cp1252"), "row 3: .*not UTF-8"),
        ("path,noun\na.mp4,dveře\n".encode("cp1250"), "row 2: .*not UTF-8"),
        (CLEAN.encode("utf-16"), "row 1: .*not UTF-8"),
    ],
)
def test_bad_manifests_name_the_cause(tmp_path, text, message):
    with pytest.raises(DhdError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.jsonl", '{"path": "a"}\n\n{"path": \n', "line 3: not valid JSON"),
        ("m.jsonl", '{"path": "a", "verb": ["cut", "peel"]}', "is not one label"),
        ("m.jsonl", '{"path": "a", "verb": "cut", "verb": "peel"}', "row 1 has two keys"),
        ("m.json", '[{"path": "a", "verb": "cut", "Verb": "peel"}]', "two keys named 'verb'"),
        ("m.jsonl", '{"path": "\\ud83d\\ude00"}\n{"path": "\\ud83d"}', "line 2: not valid JSON"),
        ("m.xlsx", CLEAN, "not a readable .xlsx"),
        ("m.ods", CLEAN, "does not read .ods files"),
    ],
)
def test_bad_files_of_other_formats(tmp_path, name, text, message):
    with pytest.raises(DhdError, match=message):
        read(tmp_path, text, name)


def conditions(tmp_path, *cells, name="m.csv"):
    lines = (f'{i}.mp4,"{cell.replace(chr(34), chr(34) * 2)}"' for i, cell in enumerate(cells))
    return read(tmp_path, "\n".join(["path,verb", *lines]), name).condition


def test_marks_for_a_missing_value_are_no_labels(tmp_path):
    marks = ["N/A", "NA", "<NA>", "NaN", "null", "-", "\u2014", "?", "[]", "\\N"]
    marks += ["n / a", "Not applicable", "(blank)", "unlabeled"]
    assert conditions(tmp_path, "open", *marks) == ["open"] + [""] * len(marks)


@pytest.mark.parametrize(
    "cell",
    [
        *("open;lift", "pick up | lift", "open, lift", "pick up,lift", "open\nlift", "open/close"),
        *("3;12", "open;N/A", "open (fast);lift", '"open","lift"', "open & close", "(open, lift)"),
        *("['open', 'lift']", "[open]", "('open', 'lift')", '{"choices": ["open", "lift"]}'),
    ],
)
def test_several_labels_in_a_cell_are_refused(tmp_path, cell):
    with pytest.raises(DhdError, match=r"row 4: .* is not one label"):
        conditions(tmp_path, "open", "close", cell)


def test_real_labels_keep_their_punctuation(tmp_path):
    real = ["lifting it, then letting it drop", "[something] hitting [something]", "pan:frying"]
    real += ["sofa/couch", "sofa", "boots.mid-calf", "salt and pepper", "c++", "c", "-1", "1"]
    assert conditions(tmp_path, *real) == real


def test_quoted_labels_are_read_and_saved_as_they_stand(tmp_path):
    assert conditions(tmp_path, "'None'", "'nan'", "'a;b'") == ["none", "nan", "a;b"]
    save_rows(read_manifest(tmp_path / "m.csv"), tmp_path / "copy.csv")
    assert read_manifest(tmp_path / "copy.csv").condition == ["none", "nan", "a;b"]


def test_labels_that_differ_only_in_punctuation_are_one(tmp_path):
    found = conditions(tmp_path, "open.", "open", "pick-up", "pick up", "pick-up")
    assert found == ["open", "open", "pick-up", "pick-up", "pick-up"]


def test_what_earlier_releases_stored_opens_whole(tmp_path):
    labels = ["none", "n/a", "open;lift", "pick up", "pick-up"]
    assert conditions(tmp_path, *labels, name="given_manifest.csv") == labels
    saved = "path,start,end,condition,In,labelled_at\na,,,none,2,\na,,,open;lift,6,\n"
    assert read(tmp_path, saved).condition == ["none", "open;lift"]


def test_a_last_column_of_notes_may_be_left_out(tmp_path):
    rows = read(tmp_path, "path,verb,object_id,note\na,cut,7\nb,peel,8,dark\n")
    assert (rows.condition, rows.extra["note"]) == (["cut", "peel"], ["", "dark"])


@pytest.mark.parametrize("names", [("é.mp4", "e\u0301.mp4"), ("e\u0301.mp4", "é.mp4")])
def test_a_file_is_found_whichever_way_its_accents_are_stored(tmp_path, names):
    (tmp_path / names[0]).touch()
    assert Path(read(tmp_path, f"path\n{names[1]}\n").path[0]).exists()


def test_reading_a_manifest_does_not_import_torch():
    check = (
        "import sys, dhd.manifest.read_write, dhd.datasets.splits; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
