import csv

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhd.base.errors import DhdError
from dhd.evaluate.score_matrix import open_scores
from dhd.manifest.lists import read_pairs, read_words
from dhd.manifest.table import read_table, write_table
from dhd.manifest.vocabulary import Vocabulary


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json"])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(cells=st.lists(st.text("=+-@'\", ;\t\r\n1aé"), min_size=1, max_size=4))
def test_any_text_survives_writing_and_reading(tmp_path_factory, suffix, cells):
    path = tmp_path_factory.getbasetemp() / f"round{suffix}"
    write_table(path, ["name", "text"], [(f"row{i}", cell) for i, cell in enumerate(cells)])
    assert read_table(path, ["name"]).columns["text"] == cells


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_file_name_in_another_encoding_is_refused_in_words(tmp_path, suffix):
    with pytest.raises(DhdError, match="whose name is not UTF-8"):
        write_table(tmp_path / f"t{suffix}", ["path"], [["caf\udce9.mp4"]])


def test_formulas_stay_text_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "-open it", "-1.5"]
    for name in ("t.csv", "t.xlsx"):
        write_table(tmp_path / name, ["text"], [[cell] for cell in cells])
        assert read_table(tmp_path / name, ["text"]).column("text") == cells
    written = [row[0] for row in csv.reader((tmp_path / "t.csv").read_text().splitlines())]
    assert written == ["text", "'=1+1", "'@SUM(A1)", "'-open it", "-1.5"]
    assert openpyxl.load_workbook(tmp_path / "t.xlsx").active["A2"].data_type == "s"


@pytest.mark.parametrize(
    "text",
    [
        "Crème brûlée\ntea towel\n",
        "\ufeffWords\r\n\r\n crème  brûlée \r\nTea Towel\r\ntea towel",
        'My list of words,\n,\nobject,\n"crème brûlée",\ntea towel,\n',
        "Word report\n\nobject\ncrème brûlée\ntea towel\n",
        "count;Noun;note\n1;crème brûlée;sweet\n;tea towel;\n2;;none\n",
        "# mine\ncre\u0300me brûlée\ntea\u00a0towel\n",
    ],
)
def test_word_lists(tmp_path, text):
    (tmp_path / "words.csv").write_bytes(text.encode())
    assert read_words(tmp_path / "words.csv") == ["crème brûlée", "tea towel"]


@pytest.mark.parametrize(
    "text",
    [
        "Faux.Leather Boots.Mid-Calf\nred hat\n",
        "attr obj\nfaux_leather boots_mid-calf\n\nred   hat\nred hat\n",
        "faux leather,boots mid-calf\nred, hat\n",
        "Feasible\n\nNoun;score;Verb\nboots mid-calf;0,5;faux leather\nhat;1;red\n",
    ],
)
def test_pair_lists(tmp_path, text):
    (tmp_path / "pairs.txt").write_text(text)
    assert read_pairs(tmp_path / "pairs.txt") == [
        ("faux leather", "boots mid-calf"),
        ("red", "hat"),
    ]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_pairs, "red hat\npick up knife\n", "row 2: 'pick up knife' is not one condition"),
        (read_pairs, "condition,object\nred,\n", "row 2"),
        (read_pairs, "\n", "lists no pairs"),
        (read_words, "cup\nplate, bowl\n", "row 2: 2 cells"),
        (read_words, "verb,noun\ncut,cup\n", "several columns of words"),
        (read_pairs, "condition,object\nred,N/A\n", "row 2"),
        (read_pairs, "condition,object\nred;old,hat\n", "row 2: .* is not one label"),
        (read_words, "noun,count\ncup,2\nTotal,2\n", "row 3: this is a row of totals"),
        (read_words, 'cup\n"tea\ntowel"\n', "row 3: a cell has a line break"),
        (read_words, "", "lists no words"),
    ],
)
def test_ambiguous_lists_are_refused(tmp_path, read, text, message):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(DhdError, match=message):
        read(tmp_path / "list.txt")


def test_a_table_of_scores_is_read_as_a_manifest_is(tmp_path):
    path, words = tmp_path / "scores.csv", Vocabulary(("cut",), ("egg",))
    top = "path,start_ms,end_ms,cut egg\na,500,2000,0.5\n"
    path.write_text(top)
    with open_scores(path, words) as arrays:
        assert (arrays["start"][0], arrays["end"][0]) == (0.5, 2)
    for row, message in (("Total,,,0.5", "row of totals"), ('b,0,1,"1,500"', "one decimal mark")):
        path.write_text(top + row)
        with pytest.raises(DhdError, match=f"row 3: .*{message}"), open_scores(path, words):
            pass
