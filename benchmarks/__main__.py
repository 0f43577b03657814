"""List the benchmarks or, given a folder to work in, rerun the README's figures.

In full that takes hours on two cores. The same command reuses the caches and runs in the folder.
"""

import argparse
import ast
import subprocess
import sys
from pathlib import Path

from benchmarks.headline import FIGURES

HOME = Path(__file__).resolve().parent
STAGES = "data", "extract", "train", "evaluate", "search"


def summary(path):
    """The docstring's first paragraph, read from the source since an import would load torch."""
    return " ".join(ast.get_docstring(ast.parse(path.read_bytes())).split("\n\n")[0].split())


def list_benchmarks():
    print("Benchmarks. Run one as `python -m benchmarks.NAME`.")
    for stage in STAGES:
        print(f"\n{summary(HOME / stage / '__init__.py')}")
        for path in sorted((HOME / stage).glob("[!_]*.py")):
            print(f"  {f'{stage}.{path.stem}':27} {summary(path)}")
    print("\nThe README's figures. Rerun them with `python -m benchmarks FOLDER [--data DATA]`.\n")
    for name, figure in FIGURES.items():
        needs = f". Needs {', '.join(figure.needs)}" if figure.needs else ""
        print(f"  {name:27} {figure.what}{needs}")


def rerun(figure, work, data, small):
    """Whether nothing failed, and what to report. Progress goes straight to stderr."""
    if absent := [name for name in figure.needs if not (data and (data / name).exists())]:
        return True, f"Skipped: it needs {', '.join(absent)} in {data or 'the folder of --data'}."
    for arguments in figure.arguments(work, data, small):
        command = [sys.executable, "-m", *arguments]
        done = subprocess.run(command, cwd=HOME.parent, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            return (
                False,
                f"{done.stdout}Failed: {arguments[0]}, with status {done.returncode}.",
            )
    return True, done.stdout.rstrip()


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="for caches and runs")
    parser.add_argument("--data", type=Path, help="holds the real data that the list names")
    parser.add_argument("--only", action="append", choices=FIGURES, metavar="FIGURE")
    parser.add_argument("--small", action="store_true", help="a trial, whose figures mean nothing")
    options = parser.parse_args(arguments)
    if not options.folder:
        if options.data or options.only or options.small:
            parser.error("name a folder to work in")
        list_benchmarks()
        return 0
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    # Apart, or a full run would reuse a trial's small inputs.
    work = options.folder.resolve() / ("small" if options.small else "full")
    work.mkdir(parents=True, exist_ok=True)
    data, results = options.data and options.data.resolve(), {}
    try:
        for name in options.only or FIGURES:
            print(f"== {name}", file=sys.stderr)
            results[name] = rerun(FIGURES[name], work, data, options.small)
    finally:  # also after Ctrl-C
        for name, (_, report) in results.items():
            print(f"\n== {name}: {FIGURES[name].what}\n{report}")
    return 0 if all(is_sound for is_sound, _ in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
