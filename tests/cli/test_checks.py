"""Repeated options, and outputs that would replace an input."""

import json
import os
from pathlib import Path

import pytest

MANIFEST = "path,condition,object,view\n" + "".join(
    f"{c}{o}{n}.jpg,c{c},o{o},v{n}\n" for c in range(6) for o in range(6) for n in range(6)
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = "cache/cache.json cache/shards/a.h5 run/run.json sweep/sweep.json sweep/a/0/run.json"
    for name in (*stored.split(), "m.csv", "words.csv", "clip.html", "own/index.h5"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(MANIFEST)
    Path("soft.csv").symlink_to("words.csv")
    Path("alias").symlink_to("cache")
    os.link("words.csv", "hard.csv")
    os.link("m.csv", "m.png")


@pytest.mark.parametrize(
    "command",
    [
        "eval run --by view --by domain",
        "eval run --cache a --json --cache=b",
        "train cache -o new --manifest a.csv --manifest b.csv",
        "sweep cache -o new --config a.toml --config b.toml",
        "search run --object cup --object mug",
        "search run --marks a.csv --marks b.csv",
        "predict run a.mp4 --start 1 b.mp4 --start 5",
        "cache import m.csv all.h5 -o new --key rgb --key flow",
        "data import epic . -o new.csv --media a --media b",
    ],
)
def test_a_repeated_option_that_could_mean_all_is_refused(cli, command):
    assert "takes one value, but is given" in (message := cli(*command.split(), fails=True).stderr)
    assert message.startswith("Error: --")


def test_a_repeated_setting_overrides_with_a_warning(cli):
    result = cli("data", "split", "m.csv", "-o", "m.csv", "--seed", 0, "-o", "a.csv", "--seed", 1)
    assert "--seed takes one value, but is given '0', '1'. Using the last." in result.stderr
    cli("data", "split", "m.csv", "-o", "b.csv", "--seed", 1)
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


def test_equal_values_repeatable_options_and_help_pass(cli):
    repeats = ("--by", "view", "--by=view", "--group-by", "view", "--group-by", "path")
    result = cli("data", "stats", "m.csv", *repeats, "--json", "--json")
    assert json.loads(result.stdout)["by"] == "view"
    assert "one value" not in result.stderr
    assert "Usage" in cli("eval", "--by", "a", "--by", "b", "--help").stdout
    assert "No such command" in cli("data", "nothing", fails=True).stderr


@pytest.mark.parametrize(
    "command",
    [
        "data label m.csv --keep-words words.csv -o words.csv",
        "data label m.csv --review words.csv -o soft.csv",
        "data label m.csv --review soft.csv -o hard.csv",
        "data label m.csv --review words.csv -o absent/../words.csv",
        "data stats m.csv --plot m.png",
        "data import sth-com words.csv -o ./words.csv",
        "predict run clip.html --html clip.html",
        "search run --like clip.html --html clip.html",
        "report run -o new.csv -o run/indexes/a.csv",
        "report sweep -o sweep/a/0/history.json",
        "search run cup --cache cache --html alias/shards/hits.html",
        "train alias -o cache/text",
        "extract m.csv --like cache -o cache/sources",
        "cache import m.csv own/index.h5 -o own",
    ],
)
def test_no_output_replaces_an_input(cli, command):
    before = {path: path.is_file() and path.read_text() for path in Path().rglob("*")}
    message = cli(*command.split(), fails=True).stderr
    assert message.endswith("Choose another output.\n")
    assert {path: path.is_file() and path.read_text() for path in Path().rglob("*")} == before


@pytest.mark.parametrize(
    "command",
    [
        "data label m.csv -o ./m.csv",
        "data split words.csv -o soft.csv",
        "report run -o run -o run/table.csv",
        "train cache -o cache/run",
        "train cache -o run --config run/run.json",
        "extract m.csv --like cache -o cache",
        "cache import m.csv cache/features.npy -o cache",
    ],
)
def test_outputs_that_replace_nothing_or_are_meant_to_pass(cli, monkeypatch, command):
    ran = []
    monkeypatch.setattr("click.Context.invoke", lambda context, *_, **__: ran.append(context))
    cli(*command.split())
    assert not hasattr(ran[-1].command, "commands")
