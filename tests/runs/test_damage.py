"""Damage to any file of a run or a sweep gives the right answer, or a message that names it."""

import json
import random
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from safetensors import safe_open
from safetensors.torch import save
from support.synthetic import make_cache

import dhd
from dhd.cli import main
from dhd.train import loop

SETTINGS = "--set width=8 --set attention_heads=2 --set epochs=2 --set temperature=3 --set lr=0.02"
TRAIN = f"train cache -o run {SETTINGS} --device cpu"
RUN_COMMANDS = [
    "eval run --device cpu",
    "predict run --row 0 --device cpu",
    "report run -o out.csv --device cpu",
    TRAIN,
]
SWEEP = f"sweep cache -o sweep --seeds 0 {SETTINGS} --device cpu"


@pytest.fixture(scope="module")
def sound(tmp_path_factory, cli):
    home = tmp_path_factory.mktemp("sound")
    make_cache(home / "cache", noise=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        cli(*TRAIN.split())
        cli(*SWEEP.split())
    return home


@pytest.fixture(autouse=True)
def copy(sound, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sound, tmp_path / "copy"))


def without_each_key(value):
    """Of a list's entries, which are alike, it takes the last."""
    if isinstance(value, dict):
        for key in value:
            yield key, {k: v for k, v in value.items() if k != key}
            for name, inner in without_each_key(value[key]):
                yield f"{key}.{name}", value | {key: inner}
    elif isinstance(value, list) and value:
        for name, inner in without_each_key(value[-1]):
            yield name, [*value[:-1], inner]


def damages(file):
    """(what, content) for the file gone, cut, zeroed, and without each key."""
    data, rng = file.read_bytes(), random.Random(file.name)
    yield "gone", None
    for size in (0, rng.randrange(len(data) - 2)):
        yield f"cut at {size}", data[:size]
    for start, length in ((max(0, len(data) - 2048), 2048), (rng.randrange(len(data) - 64), 64)):
        yield (
            f"zeroed at {start}",
            (data[:start] + bytes(length) + data[start + length :])[: len(data)],
        )
    if file.suffix == ".json":
        for key, value in without_each_key(json.loads(data)):
            yield f"without {key}", json.dumps(value).encode()
        return
    with safe_open(file, "pt") as stored:
        names = sorted(stored.keys())
        tensors, metadata = {k: stored.get_tensor(k).clone() for k in names}, stored.metadata()
    for key in rng.sample(names, 4):
        yield f"without {key}", save({k: v for k, v in tensors.items() if k != key}, metadata)
    for key, notes in without_each_key(json.loads(metadata["dhd"])):
        yield f"without {key}", save(tensors, {"dhd": json.dumps(notes)})


def answer(command):
    """What it prints, without the times, and its messages. A traceback fails the test."""
    result = CliRunner().invoke(main, [*command.split(), "--json"], catch_exceptions=False)
    if result.exit_code:
        return None, result.stderr
    printed = json.loads(
        result.stdout, object_hook=lambda d: {k: d[k] for k in d if k != "train_seconds"}
    )
    return printed, result.stderr


def is_report_without_test(command, found, right):
    """A report goes on and leaves out what it could not compute. The rest must be right."""
    if not command.startswith("report"):
        return False
    (result,), (wanted,) = found["results"], right["results"]
    left_out = {key for key in wanted if result[key] != wanted[key]}
    return "test" in left_out and not any(result[key] for key in left_out)


def check_each_damage(file, commands, *, keep=lambda what: True):
    folder = Path(file.parts[0])
    shutil.copytree(folder, "kept")

    def restore():
        shutil.rmtree(folder)
        shutil.copytree("kept", folder)

    cases = [(what, content) for what, content in damages(file) if keep(what)]
    for command in commands:
        right, _ = answer(command)
        assert right
        for what, content in cases:
            restore()
            file.unlink()
            if content is not None:
                file.write_bytes(content)
            found, messages = answer(command)
            case = f"dhd {command}, with {file.name} {what}: {messages}"
            if found != right:
                assert file.name in messages, case
                assert found is None or is_report_without_test(command, found, right), case
        restore()


RUN_FILES = [
    "run.json",
    "vocabulary.json",
    "history.json",
    "task.safetensors",
    "weights.safetensors",
]


@pytest.mark.parametrize("name", RUN_FILES)
@pytest.mark.slow
def test_each_file_of_a_run(name):
    check_each_damage(Path("run", name), RUN_COMMANDS)


@pytest.mark.parametrize("name", RUN_FILES)
def test_each_file_of_a_run_without_digests(name):
    """Its `weights_digest` covers the weights and the text embeddings."""
    stored = json.loads(Path("run/run.json").read_text())
    del stored["digests"]
    Path("run/run.json").write_text(json.dumps(stored))
    check_each_damage(
        Path("run", name), RUN_COMMANDS[:1], keep=lambda what: "identity." not in what
    )


@pytest.mark.slow
def test_the_checkpoint(monkeypatch):
    def stop(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_log_epoch", stop)
        shutil.rmtree("run")
        assert "Aborted" in answer(TRAIN)[1]
    check_each_damage(Path("run/checkpoint.safetensors"), [TRAIN])


@pytest.mark.parametrize("pattern", ["sweep.json", "*/setting.json", "*/seed-0.json"])
def test_each_file_of_a_sweep(pattern):
    (file,) = Path("sweep").glob(pattern)
    check_each_damage(file, [SWEEP])
    shutil.rmtree("kept")
    # A report of a sweep without outcomes has no file to name, and `settings` only names rows.
    report = ["report sweep -o out.csv --device cpu"]
    check_each_damage(file, report, keep=lambda what: what != "gone" and "settings." not in what)


def test_a_changed_number_is_noticed_but_other_line_endings_are_not(cli):
    file = Path("run/run.json")
    wanted = dhd.Run.load("run").evaluate()
    for other in Path("run").glob("*.json"):
        other.write_bytes(other.read_bytes().replace(b"\n", b"\r\n"))
    assert dhd.Run.load("run").evaluate() == wanted
    file.write_text(file.read_text().replace('"temperature": 3', '"temperature": 7'))
    assert f"{file} is damaged" in cli("eval", "run", fails=True).stderr
    cli(*TRAIN.split(), "--overwrite")
    assert dhd.Run.load("run").evaluate() == wanted
