"""Damage to any file of a cache gives the right answer, or a message that names the file."""

import functools
import json
import shutil
from random import Random

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support.media import numbered_frame, write_manifest

import dhd
from dhd.cache.layout import read_header
from dhd.cli import main


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    for number in range(3):
        Image.fromarray(numbered_frame(number)).save(folder / f"{number}.png")
    (folder / "3.png").write_text("not an image")
    rows = [{"path": f"{n}.png", "condition": "open", "object": f"door {n}"} for n in range(4)]
    return write_manifest(folder / "manifest.csv", rows)


@pytest.fixture(scope="module", params=["extracted", "imported"])
def intact(request, cli, clip, manifest):
    cache = manifest.with_name(request.param)
    options = ("-o", cache, "--encoder", clip, "--device", "cpu", "--object-prompt", "a {}")
    if request.param == "extracted":
        cli("extract", manifest, *options, "--workers", 1, fails=True)  # for 3.png
    else:
        np.save(array := manifest.with_name("all.npy"), np.arange(256).reshape(4, 2, 32))
        cli("cache", "import", manifest, array, *options)
    return cache


def key_paths(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (*path, key)
        yield from key_paths(item, (*path, key))


def damage_in_turn(path, random):
    """Damage the file in one way after another, and yield a word for each."""
    content = path.read_bytes()
    middle = random.randrange(1, len(content) - 1)
    for name, damaged in {
        "cut": content[:middle],
        "cut at the end": content[:-2],
        "zeroed": bytes(len(content)),
        "zeroed within": content[:middle] + bytes(len(content) - middle),
        "zeroed at the end": content[:-100].ljust(len(content), b"\0"),
    }.items():
        path.write_bytes(damaged)
        if damaged != content:
            yield name
    if path.suffix == ".json":
        for *parents, key in key_paths(json.loads(content)):
            part = whole = json.loads(content)
            for parent in parents:
                part = part[parent]
            del part[key]
            path.write_text(json.dumps(whole))
            yield f"without {key}"
    else:
        path.write_bytes(content)
        with h5py.File(path) as file:
            names = list(file)
        for name in names:
            path.write_bytes(content)
            with h5py.File(path, "r+") as file:
                del file[name]
            yield f"without {name}"


def command(*words):
    result = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
    return result.stdout, result.stderr


def answers(path, manifest, caplog):
    """Each question's answer and messages. `verify` is last, since it renames files."""
    caplog.clear()
    opened = functools.cache(lambda: dhd.FeatureCache(path))

    def ask(question):
        try:
            return question(opened()), caplog.text
        except dhd.DhdError as error:
            return None, f"{caplog.text}{error}"

    return {
        "header": ask(lambda _: read_header(path)),
        "rows": ask(lambda cache: (repr(cache.rows), cache.keys.tolist())),
        "present": ask(lambda cache: cache.present.tolist()),
        "text": ask(lambda cache: cache.embed_text("object", cache.rows.object).tolist()),
        "relabelled": ask(lambda cache: cache.relabelled(manifest).present.tolist()),
        "features": ask(lambda cache: cache.features[cache.present].tolist()),
        "info": command("cache", "info", path),
        "verify": command("cache", "verify", path),
    }


def admits_the_loss(question, answer, right):
    """Whether an answer that differs is a refusal, or only says that something is missing."""
    if not answer:
        return True
    if question in ("present", "relabelled"):
        return not any(answer)  # there is one shard
    if question == "verify":
        return not json.loads(answer)["ok"]
    if question == "info":
        found, right = json.loads(answer), json.loads(right)
        changed = {key for key in right if found[key] != right[key]}
        return changed <= {"missing", "shards", "unreadable", "bytes"}
    return False


@pytest.mark.slow
def test_each_file_damaged_in_turn(tmp_path, intact, manifest, caplog):
    cache, random = tmp_path / "cache", Random(0)
    right = answers(shutil.copytree(intact, cache), manifest, caplog)
    assert not any(message for _, message in right.values())
    wrong = []
    files = sorted(path.relative_to(intact) for path in intact.rglob("*") if path.is_file())
    assert len(files) == {"extracted": 7, "imported": 5}[intact.name]
    for file in files:
        for damage in damage_in_turn(cache / file, random):
            found = answers(cache, manifest, caplog)
            if file.parent.name == "shards":  # only `verify` reads all of the features
                assert file.name in found["verify"][1], damage
                del found["features"]
            wrong += [
                (str(file), damage, question)
                for question, (answer, message) in found.items()
                if answer != right[question][0]
                and not (
                    file.name in message and admits_the_loss(question, answer, right[question][0])
                )
            ]
            for renamed in cache.rglob("*.damaged"):
                renamed.unlink()
        shutil.copy(intact / file, cache / file)
    assert not wrong


def test_a_lost_shard_is_named(tmp_path, intact, caplog):
    (shard,) = shutil.copytree(intact, tmp_path / "cache").glob("shards/*")
    shard.unlink()
    assert not dhd.FeatureCache(tmp_path / "cache").present.any()
    assert shard.name in caplog.text
