"""The *captions.csv files hold invented sentences, model-labelled."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

from dhd.manifest.table import read_table, write_table

HERE = Path(__file__).parent


def records(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def label(cli, folder, *flags, fails=False):
    result = cli(
        "data", "label", folder / "m.csv", "-o", folder / "o.csv", "--json", *flags, fails=fails
    )
    return result.stderr if fails else json.loads(result.stdout)


@pytest.mark.parametrize("name", ["captions.csv", "more_captions.csv"])
def test_captions_get_their_labels(cli, english, tmp_path, name):
    expected = records(HERE / name)
    write_table(tmp_path / "m.csv", ["text"], [[row["text"]] for row in expected], verbatim=True)
    summary = label(cli, tmp_path)
    assert [
        {key: row[key] for key in expected[0]} for row in records(tmp_path / "o.csv")
    ] == expected
    spelt_right = [
        row["label_status"]
        for row in records(tmp_path / "o.csv")
        if summary["corrections"].keys().isdisjoint(row["text"].split())
    ]
    assert spelt_right.count("agreed") > 0.9 * len(spelt_right)
    listed = {row["word"]: row["correction"] for row in records(tmp_path / "o.spelling.csv")}
    assert listed == summary["corrections"]
    assert listed.items() & {("stes", "sets"), ("pikcs", "picks")}


def test_labelling_in_place_keeps_the_previous_labels(cli, english, tmp_path):
    (manifest := tmp_path / "m.csv").write_text(before := "text,verb,noun\nopen door,pull,gate\n")
    cli("data", "label", manifest, "-o", manifest)
    assert "gate" not in manifest.read_text()
    assert (tmp_path / "m.backup-1.csv").read_text() == before


def test_awkward_captions_in_a_narration_column(cli, english, tmp_path):
    expected = [
        (r["text"], r["condition"], r["object"]) for r in records(HERE / "awkward_captions.csv")
    ]
    write_table(tmp_path / "m.csv", ["Narration"], [row[:1] for row in expected], verbatim=True)
    assert label(cli, tmp_path)["agreed"] > 0.85 * len(expected)
    found = [(r["Narration"], r["condition"], r["object"]) for r in records(tmp_path / "o.csv")]
    assert found == expected


def test_a_doubtful_correction_is_disputed_until_another_caption_bears_it_out(english):
    from dhd.datasets.captions.agreement import label_captions

    doubtful, sure = "C stirs the poolish.", "C lifts the dumbell."
    results = label_captions([doubtful, sure])
    assert {results[doubtful].label, results[doubtful].other} == {
        ("stir", "poolish"),
        ("stir", "polish"),
    }
    assert results[sure].agreed
    assert label_captions([doubtful, "C stirs the polish."])[doubtful].agreed


@pytest.mark.parametrize(
    "arguments",
    [
        "o.review.csv -o o.csv",
        "o.spelling.csv -o o.csv",
        "m.csv -o r.csv --review r.csv",
        "m.csv -o o.csv --review o.spelling.csv",
        "m.csv -o o.csv --keep-words o.spelling.csv",
        "m.csv -o sub/../r.csv --keep-words r.csv",
    ],
)
def test_no_output_replaces_an_input(cli, dictionaries, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()
    text = f"text,verb,noun\n{AGREED},open,door\n"
    files = [Path(name) for name in arguments.split() if name.endswith(".csv") and name != "o.csv"]
    for file in files:
        file.write_text(text)
    assert "an input of this command" in cli("data", "label", *arguments.split(), fails=True).stderr
    assert {file.read_text() for file in files} == {text}


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("open fridge", ("open", "fridge")),
        ("continue washing jars.", ("wash", "jar")),
        ("pouring oil on the salad", ("pour", "oil")),
        ("put down washing up liquid", ("put down", "washing-up liquid")),
        ("still whisk eggs", ("whisk", "egg")),
        ("dog chases the ball", ("chase", "ball")),
        ("picks up and drops the key", ("pick up", "key")),
        ("The robot arm pushes the blue cube.", ("push", "cube")),
        ("left hand holds the cup", ("hold", "cup")),
        ("A close-up of a hand peeling a potato", ("peel", "potato")),
        ("She found the wrench.", ("find", "wrench")),
        ("He ground the pepper.", ("grind", "pepper")),
        ("fry ground beef", ("fry", "ground beef")),
        ("put it on the shelf", ("", "")),
        ("#unsure", ("", "")),
        ("... 12 ?", ("", "")),
    ],
)
def test_rules_on_terse_captions(dictionaries, caption, expected):
    from dhd.datasets.captions.rule_labeller import label_by_rules
    from dhd.datasets.captions.sentences import tokenize, with_subject

    assert label_by_rules(with_subject(tokenize(caption))) == expected


def corrections(*captions, keep=()):
    from dhd.datasets.captions.sentences import tokenize
    from dhd.datasets.captions.spelling import find_corrections

    return find_corrections([tokenize(caption) for caption in captions], keep)


def test_rare_real_words_are_left_alone(dictionaries):
    words = ["derailleur", "chainring", "sloper", "zester", "masala", "presta", "dyno", "farro"]
    words += ["arepa", "besan", "cajon", "frisee", "garam", "panela", "sambal", "sambar", "muddler"]
    words += ["chasen"]
    assert corrections(*(f"C holds the {word}." for word in words), "C deseeds it.") == {}


def test_the_corpus_is_evidence_for_spelling(dictionaries):
    assert corrections("C lifts the pna.") == {}
    assert corrections("C lifts the pna.", "C dries the pan.") == {"pna": "pan"}
    assert corrections("C lifts the pna.", "C dries the pan.", keep={"pna"}) == {}
    jargon = [f"C cleans the freehub {count} times." for count in range(10)]
    assert corrections("C oils the frehub.", *jargon) == {"frehub": "freehub"}
    assert corrections("C opens the contianer.") == {"contianer": "container"}
    assert corrections(*(f"C opens the contianer {i}." for i in range(3))) == {}


DISPUTED = ["=C wipes the table clean, café style.", "C moves the bow up and down."]
AGREED = "C opens the door."


@pytest.fixture
def disputes(cli, english, tmp_path, monkeypatch):
    """A labelled manifest. The second labeller is made to dispute two captions."""
    from dhd.datasets.captions import agreement

    rules = agreement.label_by_rules
    monkeypatch.setattr(
        agreement,
        "label_by_rules",
        lambda words: rules(words) if "door" in words else ("zig", "zag"),
    )
    rows = [["C:\\a.mp4", text] for text in (DISPUTED[1], AGREED, DISPUTED[0], DISPUTED[0], "")]
    write_table(tmp_path / "m.csv", ["Path", "text"], rows, verbatim=True)
    assert label(cli, tmp_path)["disputed"] == 3
    return tmp_path


def outcomes(folder):
    return [(r["condition"], r["object"], r["label_status"]) for r in records(folder / "o.csv")]


def test_disputes_go_to_review_and_edits_come_back(cli, disputes):
    review = records(disputes / "o.review.csv")
    assert [(r["text"], r["samples"]) for r in review] == [
        ("'" + DISPUTED[0], "2"),
        (DISPUTED[1], "1"),
    ]
    assert records(disputes / "o.csv")[2]["text"] == DISPUTED[0]
    before = outcomes(disputes)
    assert [status for *_, status in before] == ["disputed", "agreed", "disputed", "disputed", ""]

    review[0] |= {"condition": "Wipe ", "object": "café table"}
    write_table(
        disputes / "o.review.csv", list(review[0]), [list(review[0].values())], verbatim=True
    )
    label(cli, disputes)
    assert outcomes(disputes) == [*before[:2], *[("wipe", "café table", "reviewed")] * 2, before[4]]
    # The edit is still there, and the dispute that was deleted is listed again.
    assert records(disputes / "o.review.csv") == review


@pytest.mark.parametrize("typed", [{"note": "ask later"}, {"ok": "no"}])
def test_a_review_with_notes_but_no_decision_is_kept(cli, disputes, typed):
    review = [row | typed for row in records(disputes / "o.review.csv")]
    rows = [list(row.values()) for row in review]
    write_table(disputes / "o.review.csv", list(review[0]), rows, verbatim=True)
    assert label(cli, disputes)["disputed"] == 3
    assert records(disputes / "o.review.csv") == review


def test_a_review_without_its_suggestions_accepts_nothing(cli, disputes):
    review = (disputes / "o.review.csv").read_bytes()
    (disputes / "o.review.csv").write_bytes(review.replace(b"suggestion", b"machine"))
    assert "no column 'suggestion'" in label(cli, disputes, fails=True)


def test_a_review_without_disputes_can_be_fed_back(cli, english, tmp_path):
    write_table(tmp_path / "m.csv", ["text"], [[AGREED]])
    label(cli, tmp_path)
    assert label(cli, tmp_path, "--review", tmp_path / "o.review.csv")["agreed"] == 1


def test_decisions_outlast_their_review_file(cli, disputes):
    write_table(disputes / "r.csv", ["text", "verb", "noun"], [[DISPUTED[1], "draw", "bow"]])
    label(cli, disputes, "--review", disputes / "r.csv")
    (disputes / "o.csv").write_bytes((disputes / "o.csv").read_bytes().replace(b",rev", b",Rev"))
    cli("data", "label", disputes / "o.csv", "-o", disputes / "o.csv")
    assert outcomes(disputes)[0] == ("draw", "bow", "reviewed")
    assert [row["samples"] for row in records(disputes / "o.review.csv")] == ["2"]


@pytest.mark.parametrize("name", ["edited.csv", "edited.xlsx"])
def test_a_review_saved_by_a_spreadsheet(cli, disputes, name):
    table = read_table(disputes / "o.review.csv", ["text"])
    rows = [list(row) for row in zip(*table.columns.values(), strict=True)]
    rows[0][1:3] = ["", ""]
    rows[1][3] = "X"
    sheet = [
        ["Checked on Monday"],
        [],
        [key.upper() for key in table.columns],
        rows[0],
        [],
        rows[1],
    ]
    if name.endswith(".csv"):
        with (disputes / name).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows(sheet)
    else:
        book = openpyxl.Workbook()
        for row in sheet:
            book.active.append(row)
        book.active["A4"].data_type = "s"
        book.save(disputes / name)
    label(cli, disputes, "--review", disputes / name)
    assert outcomes(disputes)[0] == (*rows[1][1:3], "reviewed")
    assert outcomes(disputes)[2] == ("", "", "reviewed")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[AGREED, "open", "", ""]], "row 2: half a label"),
        ([["C opens the dor.", "open", "door", ""]], "row 2: the manifest has no caption"),
        ([[AGREED, "open", "door", ""], [AGREED, "shut", "door", ""]], "row 3: row 2 labels this"),
        ([[AGREED, "open", "door", "maybe"]], "row 2: ok is 'maybe'"),
    ],
)
def test_bad_reviews_are_refused(cli, dictionaries, tmp_path, rows, message):
    write_table(tmp_path / "m.csv", ["text"], [[AGREED]])
    write_table(
        tmp_path / "r.csv",
        ["text", "condition", "object", "ok", "suggestion"],
        [[*row, ""] for row in rows],
    )
    assert message in label(cli, tmp_path, "--review", tmp_path / "r.csv", fails=True)
    assert not (tmp_path / "o.csv").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,words\na.mp4,hi\n", "no column 'text'"),
        ("narration,caption\nhi,ho\n", "each could hold the captions"),
        ("text\n" + "a " * 2000, "2,000 characters"),
    ],
)
def test_bad_captions_are_refused(cli, dictionaries, tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    assert message in label(cli, tmp_path, fails=True)


def test_stanza_can_be_the_second_labeller(cli, english, tmp_path, monkeypatch):
    stanza = pytest.importorskip("stanza", reason="needs the extra `stanza`")

    def without_model(*_, **__):
        raise FileNotFoundError("no resources.json")

    def finds_no_verb(batch):
        word = {"upos": "X", "head": 0, "deprel": "root"}
        sentences = [[word | {"id": i, "text": w} for i, w in enumerate(s, 1)] for s in batch]
        return stanza.Document(sentences)

    write_table(tmp_path / "m.csv", ["text"], [[AGREED]])
    monkeypatch.setattr(stanza, "Pipeline", without_model)
    assert "stanza.download('en')" in label(cli, tmp_path, "--second", "stanza", fails=True)
    monkeypatch.setattr(stanza, "Pipeline", lambda *_, **__: finds_no_verb)
    label(cli, tmp_path, "--second", "stanza")
    assert outcomes(tmp_path) == [("open", "door", "disputed")]


def test_stanza_adapter_on_a_parsed_document(dictionaries):
    """The parses are written out here, in Universal Dependencies: no Stanza model is run."""
    stanza = pytest.importorskip("stanza", reason="needs the extra `stanza`")
    from dhd.datasets.captions.parser_labeller import labels_of_stanza_document

    parses = [
        "he/PRON/2/nsubj picks/VERB/0/root the/DET/6/det red/ADJ/6/amod tea/NOUN/6/compound "
        "towels/NOUN/2/obj up/ADP/2/compound:prt",
        "he/PRON/2/nsubj looks/VERB/0/root at/ADP/5/case the/DET/5/det clock/NOUN/2/obl",
        "he/PRON/2/nsubj walks/VERB/0/root to/ADP/5/case the/DET/5/det sink/NOUN/2/obl",
        "he/PRON/2/nsubj keeps/VERB/0/root folding/VERB/2/xcomp a/DET/5/det pair/NOUN/3/obj "
        "of/ADP/7/case socks/NOUN/5/nmod",
    ]
    sentences = [
        [
            {"id": number, "text": text, "upos": upos, "head": int(head), "deprel": relation}
            for number, word in enumerate(parse.split(), 1)
            for text, upos, head, relation in [word.split("/")]
        ]
        for parse in parses
    ]
    assert labels_of_stanza_document(stanza.Document(sentences)) == [
        ("pick up", "tea towel"),
        ("look at", "clock"),
        ("", ""),
        ("fold", "sock"),
    ]
