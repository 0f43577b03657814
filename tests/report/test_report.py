import base64
import csv
import io
import json
import re
import shutil
import statistics
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
from PIL import Image
from support.synthetic import OBJECTS, labels, make_cache

import dhd
from benchmarks.shared.write_cache import write_cache

SHORT = {"epochs": 2, "batch_size": 64, "lr": 0.02}
HOSTILE = "<script>alert(1)</script> & $x_1$ | 50%"


class Page(HTMLParser):
    """The elements, the text, and each table as rows of cells under the heading before it."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.text, self.tables = [], "", []
        self._heading, self._start = "", 0
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))
        if name in ("h2", "h3", "td", "th"):
            self._start = len(self.text)
        elif name == "table":
            self.tables.append((self._heading, []))
        elif name == "tr":
            self.tables[-1][1].append([])

    def handle_endtag(self, name):
        if name in ("h2", "h3"):
            self._heading = self.text[self._start :]
        elif name in ("td", "th"):
            self.tables[-1][1][-1].append(self.text[self._start :])

    def handle_data(self, data):
        self.text += data

    def table(self, heading):
        return next(rows for title, rows in self.tables if title == heading)

    def count(self, name):
        return sum(element == name for element, _ in self.elements)


def fit(cache, path, seed=0, **settings):
    return dhd.fit(cache, path, head="linear", config=SHORT | settings, seed=seed)


def csv_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def markdown_rows(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    header, _, *rows = ([c.strip() for c in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def cache(home):
    return make_cache(home / "cache", noise=2.5)


@pytest.fixture(scope="module")
def runs(cache, home):
    return [fit(cache, home / "runs" / f"seed{seed}", seed) for seed in (0, 1)]


@pytest.fixture(scope="module")
def report_of_runs(cli, runs, home):
    cli("report", home / "runs", "-o", home / "of-runs")
    return home / "of-runs"


@pytest.fixture(scope="module")
def sweep(cli, cache, home):
    """The folder, and what `dhd sweep` printed. One setting fails."""
    flags = ("--head", "linear,compcos", "--grid", "lr=0.0001,0.02", "--seeds", "0,1")
    flags += ("--head", "zero-shot", "--set", "epochs=2", "--json")
    printed = cli("sweep", cache.path, "-o", home / "sweep", *flags, fails=True).stdout
    return home / "sweep", json.loads(printed)["results"]


def test_seeds_of_one_setting_are_one_row_with_evals_figures_in_every_format(runs, report_of_runs):
    (exact,), (rounded,) = (
        csv_rows(report_of_runs / "report.csv"),
        markdown_rows(report_of_runs / "report.md"),
    )
    latex = (report_of_runs / "report.tex").read_text().splitlines()
    html = Page(report_of_runs / "report.html").table("Results")[-1]
    for split in ("val", "test"):
        for world in ("closed", "open"):
            aucs = [run.evaluate(split=split, world=world).auc for run in runs]
            mean, std = statistics.mean(aucs), statistics.stdev(aucs)
            assert float(exact[f"{split}_{world}_auc"]) == pytest.approx(mean)
            assert float(exact[f"{split}_{world}_auc_std"]) == pytest.approx(std)
            assert rounded[f"{split.title()} {world} AUC"] == f"{mean:.2f} ± {std:.2f}"
    assert float(exact["train_seconds"]) == statistics.mean(run.train_seconds for run in runs)
    assert html == list(rounded.values())
    cells = [
        re.sub(r"{\\tiny\$\\pm\$(.*?)}", r" ± \1", latex[i])[:-3].replace("{[}", "[").split(" & ")
        for i in (-6, -3)
    ]
    assert cells == [html[:4] + html[5:10] + html[-1:], html[:3] + html[4:5] + html[10:]]


def test_accuracy_by_domain_is_evals(runs, report_of_runs):
    _, *rows = Page(report_of_runs / "report.html").table("Metrics by domain")
    expected = runs[0].evaluate(by="domain").by
    assert {row[0]: row[-2:] for row in rows} == {
        domain: ["undefined" if m["auc"] is None else f"{m['auc']:.1f}", f"{m['accuracy']:.1f}"]
        for domain, m in expected.items()
    }


def test_confusions_are_the_commonest_of_a_dense_argmax(cache, runs, report_of_runs):
    run, rows = runs[0], cache.rows
    pairs = list(zip(rows.condition, rows.object, strict=True))
    test = [i for i, split in enumerate(rows.split) if split == "test"]
    listed = torch.from_numpy(run.vocabulary.mask({pairs[i] for i in test}))
    features = torch.from_numpy(cache.features[test]).float()
    scores = run.head.scores(features, run.head.encode_words(run.head.lexicon))
    scores = scores + torch.where(listed & ~run.head.seen, run.bias["closed"], 0)
    best = scores.masked_fill(~(listed | run.head.seen), -torch.inf).flatten(1).argmax(1)
    answers = [run.vocabulary.objects[pair % len(OBJECTS)] for pair in best.tolist()]
    wrong = Counter(
        (pairs[i][1], a) for i, a in zip(test, answers, strict=True) if pairs[i][1] != a
    )

    tables = [rows for _, rows in Page(report_of_runs / "report.html").tables]
    _, *shown = next(table for table in tables if table[0][0] == "True object")
    assert [int(row[2]) for row in shown] == [count for _, count in wrong.most_common(8)]
    assert all(wrong[truth, answer] == int(count) for truth, answer, count, _ in shown)


def test_a_sweep_keeps_its_ranking_and_gets_plots_and_notes(cli, sweep, tmp_path):
    folder, results = sweep
    written = json.loads(cli("report", folder, "-o", tmp_path, "--by", "Noun", "--json").stdout)
    assert [r["test"] for r in written["results"]] == [r["test"] for r in results]
    assert [(r["Head"], r["Settings"]) for r in markdown_rows(tmp_path / "report.md")] == [
        (r["head"], r["label"]) for r in results
    ]
    page = Page(tmp_path / "report.html")
    # Two worlds, loss and val AUC, the ranking, and learning_rate for each of two heads.
    assert page.count("svg") == 7
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) == 7
    assert "compcos: learning_rate" in page.text
    assert "Set throughout: epochs=2 for compcos, linear." in page.text
    assert "zero-shot, learning_rate=0.02, seed 1 failed" in page.text
    assert [row[0] for row in page.table("Accuracy by Noun")[1:]] == list(OBJECTS)


def test_a_sweeps_table_needs_neither_weights_nor_cache(cli, sweep, tmp_path):
    folder, results = sweep
    bare = shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("seed-?"))
    assert not cli("report", bare, "-o", tmp_path / "t.csv").stderr.count("No curves")
    assert [float(row["test_open_auc"]) for row in csv_rows(tmp_path / "t.csv")] == [
        r["test"]["open"]["auc"]["mean"] for r in results
    ]
    assert "run folder is gone" in cli("report", bare, "-o", tmp_path / "t.html").stderr


def test_other_settings_and_other_data_are_kept_apart(cli, cache, runs, tmp_path):
    slow = fit(cache, tmp_path / "slow", lr=1e-5)
    elsewhere = fit(make_cache(tmp_path / "cache", labels()[3:]), tmp_path / "elsewhere")
    cli("report", runs[0].path, slow.path, elsewhere.path, "-o", tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert [row[:3] for row in page.table("Results on data set 1 of 2")[2:]] == [
        ["seed0", "linear", "learning_rate=0.02"],
        ["slow", "linear", "learning_rate=1e-05"],
    ]
    assert [row[0] for row in page.table("Results on data set 2 of 2")[2:]] == ["elsewhere"]


def test_frames_are_those_of_the_named_media_and_users_text_stays_text(cli, tmp_path):
    source = make_cache(tmp_path / "source", labels(objects=(*OBJECTS[1:], HOSTILE)), noise=2.5)
    rows = source.rows
    rows.start[:] = rows.end[:] = float("nan")
    rows.path[:] = [str(tmp_path / f"<b>{i}.png") for i in range(len(rows))]
    rows.extra["domain"][::3] = [HOSTILE] * len(rows.path[::3])
    for i, path in enumerate(rows.path):
        Image.new("L", (8, 8), i % 256).save(path)
    text = {
        kind: dict(zip(words, source.embed_text(kind, words), strict=True))
        for kind in ("condition", "object")
        for words in [sorted(set(rows.column(kind)))]
    }
    cache = write_cache(tmp_path / "cache", rows, [source.features[:]], text)
    run = fit(cache, tmp_path / "=1+1 <i>a|b_ & 5%")
    cli("report", run.path, "-o", tmp_path / "out")

    page = Page(tmp_path / "out" / "report.html")
    assert not page.count("script")
    assert HOSTILE in [row[0] for row in page.table("Metrics by domain")]
    images = [attributes for name, attributes in page.elements if name == "img"]
    assert len(images) >= 24  # a condition and an object for each example
    for image in images:
        number = int(re.fullmatch(r"Response to .* in <b>(\d+)\.png", image["alt"])[1])
        shown = Image.open(io.BytesIO(base64.b64decode(image["src"].split(",")[1])))
        assert rows.split[number] == "test"
        assert shown.convert("L").getpixel((4, 4)) == pytest.approx(number % 256, abs=1)
    links = [v for _, own in page.elements for k, v in own.items() if k.endswith(("src", "href"))]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert csv_rows(tmp_path / "out" / "report.csv")[0]["source"].startswith("'=1+1")
    assert markdown_rows(tmp_path / "out" / "report.md")[0]["Source"] == r"=1+1 \<i\>a\|b\_ \& 5%"
    assert r"a\textbar{}b\_ \& 5\%" in (tmp_path / "out" / "report.tex").read_text()


def test_absent_media_are_listed_without_frames(report_of_runs):
    page = Page(report_of_runs / "report.html")
    assert page.count("img") == 0
    assert len(re.findall(r"take\d+\.mp4 from \d s to \d+ s", page.text)) == 12


def test_a_lost_cache_leaves_val_figures_and_says_why(cli, tmp_path):
    run = fit(make_cache(tmp_path / "cache"), tmp_path / "run")
    shutil.rmtree(tmp_path / "cache")
    assert "cache is no longer at" in cli("report", run.path, "-o", tmp_path / "out").stderr
    (row,) = markdown_rows(tmp_path / "out" / "report.md")
    assert row["Val closed AUC"] == f"{run.validation['closed']['auc']:.2f}"
    assert row["Test closed AUC"] == "unavailable"


@pytest.mark.parametrize("splits", [("train",), ("train", "val")])
def test_a_missing_split_is_undefined_and_not_zero(cli, tmp_path, splits):
    cache = make_cache(tmp_path / "cache", [row for row in labels() if row[2] in splits])
    cli("report", fit(cache, tmp_path / "run").path, "-o", tmp_path / "out")
    (row,) = csv_rows(tmp_path / "out" / "report.csv")
    assert row["test_closed_auc"] == "undefined"
    assert (row["val_closed_auc"] == "undefined") == ("val" not in splits)
    assert ("Seed 0 on val" in Page(tmp_path / "out" / "report.html").text) == ("val" in splits)


def test_a_users_head_is_imported_only_when_named(cli, cache, tmp_path, monkeypatch):
    (tmp_path / "reported_head.py").write_text(
        "from dhd.heads.linear import Linear\nclass Mine(Linear): pass\n"
    )
    monkeypatch.chdir(tmp_path)
    run = dhd.fit(cache, "run", head="reported_head:Mine", config=SHORT)
    assert "--head reported_head:Mine" in cli("report", "run", "-o", "t.csv").stderr
    assert csv_rows(tmp_path / "t.csv")[0]["test_closed_auc"] == "unavailable"
    cli("report", "run", "-o", "t.csv", "--head", "reported_head:Mine")
    assert float(csv_rows(tmp_path / "t.csv")[0]["test_closed_auc"]) == run.evaluate().auc


@pytest.mark.parametrize("suffix", [".html", ".csv", ".md", ".tex", ".pdf"])
def test_a_folder_takes_a_new_report_but_keeps_a_users_file(cli, runs, tmp_path, suffix):
    mine = (tmp_path / "report").with_suffix(suffix)
    mine.write_text("my paper")
    assert "did not write it" in cli("report", runs[0].path, "-o", tmp_path, fails=True).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my paper"]


def test_a_manifest_or_a_pair_list_is_never_replaced(cli, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = cache.rows
    pairs = [",".join(row) for row in zip(rows.condition, rows.object, rows.split, strict=True)]
    clips = zip(rows.path, rows.start, rows.end, pairs, strict=True)
    files = {
        "m.csv": ["path,start,end,verb,noun,split,pair_lists"]
        + [f"{p},{a},{b},{pair},pairs.md" for p, a, b, pair in clips],
        "pairs.md": ["condition,object,split", *pairs],
        "table.tex": ["The object of this paper, in any condition, is", "a path"],
    }
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines))
    Path("link.csv").symlink_to(cache.path / "rows.h5")
    dhd.fit(cache, "run", head="linear", config=SHORT, manifest="m.csv")
    for name in ("m.csv", "run/../pairs.md", "link.csv"):
        before = Path(name).read_bytes()
        for command in (("report", "run", "-o"), ("search", "run", "--object", "cup", "--html")):
            assert f"{name} " in cli(*command, name, fails=True).stderr
            assert Path(name).read_bytes() == before
    for _ in range(2):
        cli("report", "run", "-o", "table.tex", "-o", "table.csv", "-o", "table.md")
    assert "tabular" in Path("table.tex").read_text()


def test_an_earlier_report_is_replaced(cli, runs, report_of_runs, tmp_path):
    folder = shutil.copytree(report_of_runs, tmp_path / "again")
    cli("report", runs[1].path, "-o", folder)
    assert [row["source"] for row in csv_rows(folder / "report.csv")] == ["seed1"]


def test_mistakes_are_named_and_nothing_is_written(cli, cache, runs, tmp_path):
    run, out = runs[0].path, ("-o", tmp_path / "out")
    for arguments, message in [
        ((tmp_path / "nowhere", *out), "does not exist"),
        ((cache.path, *out), "neither a run nor a sweep"),
        ((run, "--by", "domian", *out), "Did you mean 'domain'?"),
        ((run, "-o", tmp_path / "out.doc"), "ends in .html, .csv, .md, .tex"),
    ]:
        assert message in cli("report", *arguments, fails=True).stderr
    assert not list(tmp_path.iterdir())
