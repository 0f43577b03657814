"""What a release stored opens, whole, in every later one. make_archive.py makes the archives."""

import json
import shutil
import zipfile
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import pytest
from promises import scenario, scenario_0_3
from support.server import serving

import dhd

HERE = Path(__file__).parent
ARCHIVES = sorted(path.name for path in HERE.glob("release-*.zip"))

# Paths and times of change are new after a move, and an import embeds its words again.
RENEWED_AFTER_A_MOVE = ("*/rows.h5", "*/index.h5", "*/sources/*", "*/reports/*", "imported/text/*")


@cache
def answers(archive):
    with zipfile.ZipFile(HERE / archive) as files:
        return json.loads(files.read("answers.json"))


def each(section):
    return [(archive, name) for archive in ARCHIVES for name in answers(archive)[section]]


def unpack(archive, folder):
    """Local encoders are stored by their absolute paths, so point the JSON files at `folder`."""
    shutil.unpack_archive(HERE / archive, folder)
    home = answers(archive)["home"].encode()
    for path in folder.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(home, json.dumps(str(folder))[1:-1].encode()))
    return folder


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return cache(lambda archive: unpack(archive, tmp_path_factory.mktemp("stored")))


@pytest.fixture
def shared_copy(archive, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked(archive))


@pytest.fixture
def own_copy(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(archive, tmp_path))


def differences(found, stored, tolerance, where):
    """Later releases may add keys, and other CPUs round differently."""
    if isinstance(stored, dict) and isinstance(found, dict):
        for key, value in stored.items():
            if key in found:
                yield from differences(found[key], value, tolerance, f"{where}.{key}")
            else:
                yield f"{where}.{key} is gone"
    elif isinstance(stored, list) and isinstance(found, list) and len(found) == len(stored):
        for i, pair in enumerate(zip(found, stored, strict=True)):
            yield from differences(*pair, tolerance, f"{where}[{i}]")
    elif isinstance(stored, float) and isinstance(found, int | float):
        if not abs(found - stored) <= tolerance * max(1, abs(stored)):
            yield f"{where} is {found}, and was {stored}"
    elif found != stored:
        yield f"{where} is {found!r:.200}, and was {stored!r:.200}"


def assert_as_stored(archive, found, stored, what, tolerance=1e-3):
    found = json.loads(json.dumps(found).replace(str(Path.cwd()), answers(archive)["home"]))
    changes = list(differences(found, stored, tolerance, ""))
    assert not changes, "\n".join([f"{what}:", *changes[:20]])


def assert_answer(archive, command, found, stored):
    tolerance = 1e-3
    if command.startswith(("extract", "cache")):  # these tell of the moment, not of the cache
        stored = {key: value for key, value in stored.items() if key not in ("seconds", "bytes")}
    if command.startswith("predict") and "--row" not in command:
        # Decoders may round a pixel differently, which can swap pairs that score alike.
        tolerance, found, stored = 0.03, by_pair(found), by_pair(stored)
    assert_as_stored(archive, found, stored, f"dhd {command}", tolerance)


def by_pair(clips):
    return [
        clip | {"predictions": {f"{p['condition']} {p['object']}": p for p in clip["predictions"]}}
        for clip in clips
    ]


def contents():
    files = (path for path in Path().rglob("*") if "__pycache__" not in path.parts)
    return {path.as_posix(): path.read_bytes() for path in files if path.is_file()}


def changed_files(before):
    now = contents()
    return sorted(name for name in before | now if before.get(name) != now.get(name))


def test_each_release_has_its_archive():
    assert {"release-0.1.0.zip", "release-0.2.0.zip", "release-0.3.0.zip"} <= set(ARCHIVES)


@pytest.mark.usefixtures("shared_copy")
@pytest.mark.parametrize(("archive", "name"), each("caches"))
def test_a_cache_holds_what_it_held(archive, name):
    stored, found = answers(archive)["caches"][name], scenario.read_cache(name)
    assert_as_stored(archive, found, stored, name, tolerance=1e-6)


@pytest.mark.usefixtures("shared_copy")
@pytest.mark.parametrize(("archive", "name"), each("runs"))
def test_a_run_holds_what_it_held(archive, name):
    assert_as_stored(archive, scenario.read_run(Path(name)), answers(archive)["runs"][name], name)


@pytest.mark.usefixtures("shared_copy")
@pytest.mark.parametrize(("archive", "subject"), each("questions"))
def test_commands_answer_as_they_did(cli, archive, subject):
    for command, stored in answers(archive)["questions"][subject].items():
        # The changelog's upgrade step: the default length now comes from the footage.
        asked = command + " --length 8" * command.startswith("search takes '")
        assert_answer(archive, command, scenario.ask(cli, asked), stored)


@pytest.mark.usefixtures("own_copy")
@pytest.mark.parametrize("archive", ARCHIVES)
def test_repeating_the_commands_does_nothing(cli, archive):
    stored = answers(archive)
    for may_change in (RENEWED_AFTER_A_MOVE, ()):
        for command, printed in stored["commands"].items():
            before = contents()
            assert_answer(archive, command, scenario.ask(cli, command), printed)
            renewed = may_change if command.startswith(("extract", "cache import")) else ()
            changed = [f for f in changed_files(before) if not any(fnmatch(f, r) for r in renewed)]
            assert not changed, f"dhd {command} changed {changed}"
    for name, held in stored["caches"].items():
        assert_as_stored(archive, scenario.read_cache(name), held, name)


@pytest.mark.usefixtures("own_copy")
@pytest.mark.parametrize("archive", ARCHIVES)
def test_search_uses_the_stored_indexes(cli, archive):
    """Search falls back on a scan, which would give the right answers from an unreadable index."""
    for index in Path("runs").glob("*/indexes"):
        for query in (("--object", "mug"), ("--like-row", 7)):
            result = cli("search", index.parent, *query, "--top", 3, "--device", "cpu")
            assert "Warning" not in result.stderr
        for file in index.glob("*/keys.*"):
            file.unlink()
        assert "Warning" in cli("search", index.parent, "--object", "mug", "--device", "cpu").stderr


@pytest.mark.usefixtures("own_copy")
@pytest.mark.parametrize(
    ("archive", "command"), each("interrupted"), ids=lambda text: text.split(" --")[0]
)
def test_an_interrupted_run_resumes(cli, archive, command):
    folder = Path(scenario.output_of(command))
    (first_epoch,) = json.loads((folder / "history.json").read_bytes())
    scenario.ask(cli, command)
    history = dhd.Run.load(folder, device="cpu").history
    assert history[0]["seconds"] == first_epoch["seconds"]
    losses = [epoch["loss"] for epoch in history]
    assert losses == pytest.approx(answers(archive)["interrupted"][command], rel=5e-3)


@pytest.mark.parametrize("archive", ["release-0.3.0.zip"])
def test_the_pages_labels_and_marks_open_with_their_histories(own_copy):
    with serving("takes", labels=scenario_0_3.LABELS) as client:
        assert client.label_at(0, 0.5, 2)["object"] == "jar"
        assert [mark["relevant"] for mark in client.json(scenario_0_3.QUERY)] == [True, False]
        assert client.json("/page/state")["lost_marks"] == 0
    scenario_0_3.MARKS.write_text("path,start,end,relevant,query\n")
    with serving("takes", labels=scenario_0_3.LABELS) as client:
        assert client.json("/page/state")["lost_marks"] == 2


def test_an_index_of_inverted_lists_opens_and_answers(tmp_path, caplog):
    """Release 0.1.0 wrote it for 300 clips, with its threshold of 20,000 lowered."""
    shutil.unpack_archive(HERE / "inverted-lists-0.1.0.zip", tmp_path)
    run = dhd.Run.load(tmp_path / "run", device="cpu")
    for case in json.loads((tmp_path / "answers.json").read_bytes()):
        assert [hit.row for hit in run.search(**case["query"], top=3)] == case["rows"]
    assert "index" not in caplog.text
    summary = run.index()
    assert (summary.added, summary.kind) == (0, "ivf")


@pytest.mark.parametrize("archive", ["release-0.2.0.zip"])
def test_a_setting_added_to_an_old_sweep_gets_the_same_defaults(own_copy, cli):
    cli(*f"sweep grid -o sweep --head linear --seeds 0 {scenario.QUICK} --vary lr=0.5".split())
    first, second = (dhd.Run.load(p.parent).config for p in Path("sweep").rglob("run.json"))
    assert {key for key in first | second if first[key] != second[key]} == {"learning_rate"}
