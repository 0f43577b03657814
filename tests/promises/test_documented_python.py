"""The Python, HTTP parameters and JSON keys that the docs show work as they are shown.

The README and the tutorial are followed from start to end in tests/test_manual.py.
"""

import inspect
import json
import re
import shutil
from contextlib import chdir
from functools import reduce
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.manual import PAGES, blocks, spans, table_rows
from support.media import write_manifest, write_video
from support.server import serving

import dhd
from dhd.heads.dhd.model import DHD

FOLLOWED = ("README.md", "docs/tutorial.md")
FILES = ("cache.json", "run.json")
"""They only look like attributes."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, clip):
    """The files that the examples name."""
    with chdir(tmp_path_factory.mktemp("examples")):
        write_video(Path("take.mp4"), 140, fps=2)
        write_video(Path("clip.mp4"), 4, fps=2)
        Path("objects.txt").write_text("carrot\n")
        labels = [
            {"condition": condition, "object": thing, "split": split}
            for split in ("train", "train", "val", "test")
            for condition, thing in product(("open", "peel"), ("door", "lemon", "jar"))
            if split != "train" or (condition, thing) != ("peel", "lemon")
        ]
        take = {"path": "take.mp4", "view": "ego"}
        rows = [
            take | {"start": i, "end": i + 1, "domain": ("cooking", "health")[i % 2]} | label
            for i, label in enumerate(labels)
        ]
        write_manifest(Path("manifest.csv"), rows)
        cache = dhd.build_cache("manifest.csv", "cache", encoder=clip, frames=2, grid=2, workers=1)
        dhd.fit(cache, "run", head="dhd-plus", config={"epochs": 2, "grid": False})
        dhd.build_cache("take.mp4", "footage", like="run", workers=1)
        return Path.cwd()


def readers_names():
    """What the examples leave to the reader."""
    scores = np.random.default_rng(0).normal(size=(4, 2, 2))
    colours = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    return {
        "docs/comparing.md": {"scores": scores, "verbs": ["a", "b"], "nouns": ["c", "d"]},
        "docs/encoders.md": {"model": colours},
        "docs/python.md": {
            "seen": np.array([[True, True], [True, False]]),
            "candidates": None,
            "loader": [(scores, [0, 0, 1, 1], [0, 1, 0, 1])],
            "model": lambda images: images,
        },
        "docs/training.md": {"wandb": SimpleNamespace(log=lambda entry, step: None)},
    }


@pytest.mark.parametrize(
    ("page", "code"),
    [
        pytest.param(page, code, id=f"{page}-{number}")
        for page in PAGES
        if page not in FOLLOWED
        for number, (_, code) in enumerate(blocks(page, "python"), 1)
    ],
)
def test_an_example_runs(page, code, folder, tmp_path, monkeypatch, sentences):
    monkeypatch.setattr("dhd.encoders.encoder_set.DEFAULT_TEXT_ENCODER", sentences)
    monkeypatch.setattr(DHD, "defaults", lambda task: {"width": 16, "epochs": 2})
    made_by_it = [
        name for name, sign in (("run", "dhd.fit("), ("cache", "encoder=")) if sign in code
    ]
    shutil.copytree(folder, tmp_path / "work", ignore=shutil.ignore_patterns(*made_by_it))
    monkeypatch.chdir(tmp_path / "work")
    names = {"dhd": dhd, "np": np, "Path": Path} | readers_names().get(page, {})
    if "run" not in made_by_it:
        names["run"] = dhd.Run.load("run")
    exec(compile(code, page, "exec"), names)


@pytest.fixture(scope="module")
def objects(folder):
    public = SimpleNamespace(**{name: getattr(dhd, name) for name in (*dhd.__all__, "__all__")})
    cache = dhd.FeatureCache(folder / "cache")
    return SimpleNamespace(dhd=public, cache=cache, run=dhd.Run.load(folder / "run"))


def check_member(owner, span):
    """`span` is `a.b`, or a call or signature such as `a.b(c, *, d, e=1, ...)`."""
    path, arguments = re.match(r"([\w.]+)(?:\(([^()]*)\))?", span).groups()
    member = reduce(getattr, path.split("."), owner)
    if arguments:
        positional, keywords, after_star = [], {}, False
        for argument in re.sub(r'"[^"]*"|\[.*?\]|\{.*?\}', "x", arguments).split(", "):
            name, has_value, _ = argument.partition("=")
            if name == "*":
                after_star = True
            elif name != "..." and (has_value or after_star):
                keywords[name] = None
            elif name != "...":
                positional.append(None)
        inspect.signature(member).bind_partial(*positional, **keywords)


@pytest.mark.parametrize("page", PAGES)
def test_names_in_running_text_exist_with_their_arguments(page, objects):
    for span in spans(page):
        if re.match(r"(dhd|run|cache)\.\w", span) and span not in FILES:
            check_member(objects, span)


@pytest.mark.parametrize(
    ("page", "heading", "owner"),
    [
        ("docs/python.md", "Search with no run", lambda objects: dhd.Searcher(objects.cache)),
        ("docs/python.md", "Runs", lambda objects: objects.run),
        ("docs/heads.md", "The interface", lambda objects: objects.run.head),
    ],
    ids=["Searcher", "Run", "Head"],
)
def test_the_members_in_a_table_exist_with_their_arguments(page, heading, owner, objects):
    members = [span for first, *_ in table_rows(page, heading) for span in first]
    assert members
    for span in members:
        check_member(
            objects if span.startswith("dhd.") else owner(objects), span.removeprefix("self.")
        )


@pytest.mark.parametrize(
    "span", ["dhd.train", "run.look_up(text)", "dhd.fit(cache, *, model)", "run.index(cache)"]
)
def test_a_wrong_name_or_argument_is_caught(span, objects):
    with pytest.raises((AttributeError, TypeError)):
        check_member(objects, span)


def test_errors_are_value_errors():
    assert issubclass(dhd.DhdError, ValueError)


def test_the_parameters_of_the_http_api_exist(folder):
    with serving(folder / "run") as client:
        paths = client.json("/api/openapi.json")["paths"]
    routes = {first[0]: names for first, names in table_rows("docs/serve.md", "The JSON API")}
    assert routes.keys() == paths.keys()
    for route, names in routes.items():
        taken = {parameter["name"] for parameter in paths[route]["get"]["parameters"]}
        assert {name.partition("=")[0] for name in names} - taken == set()


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("cache compact cache", "dropped freed_bytes kept_for_replaced_rows"),
        ("data stats manifest.csv", "without_split"),
        ("eval run --ci --retrieval", "resamples precision_at_5"),
        ("eval footage --moments moments.csv", "queries videos"),
    ],
)
def test_json_keys_that_no_other_test_reads(command, keys, cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    Path("moments.csv").write_text("path,start,end,text\ntake.mp4,0,8,open the jar\n")
    found = set()
    json.loads(cli(*command.split(), "--json").stdout, object_hook=found.update)
    assert set(keys.split()) <= found
