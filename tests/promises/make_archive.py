"""Store what a release makes of the scenario, with its answers, for every later release to open.

From the root of this repository, with RELEASE a clean checkout of the release:

    PYTHONPATH=RELEASE/src:tests python -m promises.make_archive

It works in /data/dhd-fixtures, which must not exist and is removed afterwards, and writes
tests/promises/release-VERSION.zip. When a release stores something new, write a scenario of
that, import it here as `newest`, and add its archive.
Never make one again: a test that fails on an archive has found a broken promise.
"""

import json
import shutil
import zipfile
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner
from promises import scenario
from promises import scenario_0_3 as newest

import dhd
from dhd.cli import main

HOME = Path("/data/dhd-fixtures")
"""Stored files name their folder, so it is one that says nothing of the machine."""


def cli(*arguments, fails=False):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


def make_everything():
    scenario.write_inputs(HOME)
    newest.prepare(cli)
    for command in newest.COMMANDS:
        scenario.ask(cli, command)
    losses = {}
    for command in newest.INTERRUPTED:
        scenario.ask(cli, command)
        run = scenario.output_of(command)
        losses[command] = [epoch["loss"] for epoch in dhd.Run.load(run, device="cpu").history]
        shutil.rmtree(run)
        scenario.interrupt(command)
    return {
        "home": str(HOME),
        "commands": {command: scenario.ask(cli, command) for command in newest.COMMANDS},
        "interrupted": losses,
        "caches": {name: scenario.read_cache(name) for name in newest.CACHES},
        "runs": {str(run): scenario.read_run(run) for run in sorted(Path("runs").iterdir())},
        "questions": {
            subject: {command: scenario.ask(cli, command) for command in commands}
            for subject, commands in newest.QUESTIONS.items()
        },
    }


def write_archive(path):
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for file in sorted(HOME.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts and file.name != "report.csv":
                archive.write(file, file.relative_to(HOME))


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"release-{dhd.__version__}.zip")
    if target.exists():
        raise SystemExit(f"{target} exists, and an archive is never made again.")
    HOME.mkdir(parents=True)
    try:
        with chdir(HOME):
            (HOME / "answers.json").write_text(json.dumps(make_everything()))
        write_archive(target)
    finally:
        shutil.rmtree(HOME)
    print(f"Wrote {target} with the dhd in {Path(dhd.__file__).parent}.")
