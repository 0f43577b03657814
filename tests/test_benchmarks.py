"""The benchmarks are too slow to run here, but they must keep up with the source."""

import argparse
import pkgutil
import re
import sys
from importlib import import_module

import pytest
from promises.test_documented_commands import parse
from support.manual import PAGES, ROOT

import benchmarks
from benchmarks.__main__ import STAGES, main
from benchmarks.headline import FIGURES, Figure

MODULES = [
    module.name
    for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")
    if not module.ispkg
]


@pytest.mark.parametrize("name", MODULES)
def test_each_imports_and_is_listed_unless_it_is_set_up(name, capsys):
    import_module(name)
    assert main([]) == 0
    is_listed = f" {name.removeprefix('benchmarks.')} " in capsys.readouterr().out
    assert is_listed == (name.split(".")[1] in STAGES)


def test_those_that_the_docs_name_exist():
    text = " ".join((ROOT / page).read_text("utf-8") for page in PAGES)
    named = {name.replace("/", ".") for name in re.findall(r"benchmarks[./]\w+[./]\w+", text)}
    assert named
    assert named - set(MODULES) == set()


@pytest.mark.parametrize("name", FIGURES)
def test_a_figures_commands_parse(name, monkeypatch, tmp_path):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser, parse_args=argparse.ArgumentParser.parse_args):
        raise Parsed(parse_args(parser))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    *setup, last = FIGURES[name].arguments(tmp_path, tmp_path, small=True)
    for words in setup:
        parse(words)
    monkeypatch.setattr(sys, "argv", last)
    with pytest.raises(Parsed):
        import_module(last[0]).main()


def test_results_skips_and_failures_are_reported_together(tmp_path, monkeypatch, capsys):
    (tmp_path / "my data.json").write_text("[42]")
    figures = {
        "fails": Figure("A", ["json.tool {data}/absent.json", "this"]),
        "lacks": Figure("B", ["this"], needs=("my data.json", "takes.npz")),
        "works": Figure("C", ["json.tool '{data}/my data.json'"], small="--compact"),
    }
    monkeypatch.setattr("benchmarks.__main__.FIGURES", figures)
    arguments = [str(tmp_path / "work"), "--data", str(tmp_path), "--small"]
    assert main(arguments) == 1
    fails, lacks, works = capsys.readouterr().out.split("\n== ")[1:]
    assert "Failed: json.tool" in fails
    assert f"Skipped: it needs takes.npz in {tmp_path}" in lacks
    assert works == "works: C\n[42]\n"
    assert main([*arguments, "--only", "lacks", "--only", "works"]) == 0
