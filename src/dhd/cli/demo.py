"""`dhd demo`."""

import io
import logging
import shlex
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dhd.base.errors import DhdError
from dhd.cli.common import PATH, device_option, json_option, print_json, print_table

if TYPE_CHECKING:
    from dhd.api.run import Run

_ENCODER = "timm:resnet18.a1_in1k"
_QUERY, _QUERY_PAIR = "lifting the mug", ("lift", "mug")
_FRAMES, _EPOCHS, _HITS = 4, 100, 5


@click.command()
@click.argument("folder", metavar="[DIR]", type=PATH, default="dhd-demo")
@click.option(
    "--encoder",
    metavar="NAME",
    default=_ENCODER,
    show_default=True,
    help="Any that `dhd extract` takes.",
)
@device_option
@json_option
def demo(folder: Path, encoder: str, device: str | None, as_json: bool) -> None:
    """Draw a small video set, then extract, train, predict and search.

    Everything goes into DIR, by default dhd-demo. The encoders are the small ResNet-18 and MiniLM,
    a download of about 140 MB. A second run reuses what is there.
    """
    from dhd.demo.folder import cache_and_run, prepare_folder

    if device is not None:  # torch takes seconds to import, and the first words should not wait
        from dhd.base.device import choose_device

        choose_device(device)
    prepare_folder(folder)
    cache, run_folder = cache_and_run(folder, encoder)
    with redirect_stdout(io.StringIO()) if as_json else nullcontext():
        click.echo("Can a model recognise a verb and an object that it never saw together?")
        _draw(folder)
        _extract(folder, cache, encoder, device)
        run = _train(cache, run_folder, device)
        result = {
            "cache": str(cache),
            "run": str(run_folder),
            "metrics": _evaluate(run),
            "predictions": _predict(run, folder),
            "query": _QUERY,
            "hits": _search(run),
        }
        _step("7. Your turn: search, watch and label in the browser", "serve", run_folder)
    if as_json:
        print_json(result)


def _step(title: str, *command: object, unquoted: str = "") -> None:
    """Print a step's title, and the command that does it."""
    click.secho(f"\n{title}", bold=True)
    if command:
        click.secho(f"$ dhd {shlex.join(map(str, command))}{unquoted}", fg="cyan")


def _draw(folder: Path) -> None:
    from dhd.demo.footage import MANIFEST, held_out, plan_clips, write_data_set
    from dhd.demo.objects import OBJECTS
    from dhd.demo.scenes import VERBS

    _step(f"1. Draw {len(plan_clips())} one-second clips")
    marks = {pair: split.upper() for split in ("val", "test") for pair in held_out(split)}
    grid = [(verb, *(marks.get((verb, thing), ".") for thing in OBJECTS)) for verb in VERBS]
    print_table(("", *OBJECTS), grid)
    click.echo(
        "Training sees only the dotted pairs. Each verb is its opposite played\n"
        "backwards, so only the order of frames tells the two apart.\n"
        f"The labels are in {folder / MANIFEST}.",
    )
    write_data_set(folder)


def _extract(folder: Path, cache: Path, encoder: str, device: str | None) -> None:
    from dhd.demo.footage import MANIFEST
    from dhd.encoders.choice import DEFAULT_TEXT_ENCODER
    from dhd.extract.pipeline import extract
    from dhd.extract.settings import Settings

    manifest, flags = folder / MANIFEST, ("--encoder", encoder, "--frames", _FRAMES)
    _step("2. Embed frames and words, once", "extract", manifest, "-o", cache, *flags)
    if encoder == _ENCODER:
        click.echo("The demo uses the small ResNet-18 and MiniLM; --encoder picks another.")
    # Named, so that the extractor does not offer --text-encoder, which the demo lacks.
    text_encoder = DEFAULT_TEXT_ENCODER if encoder.startswith("timm:") else None
    settings = Settings(encoder=encoder, text_encoder=text_encoder, frames=_FRAMES, device=device)
    summary = extract(manifest, cache, settings)
    if summary.unreadable:
        raise DhdError(f"{summary.complaint()}\nDelete those files, and the demo draws them again.")
    click.echo(summary.lines()[0])


def _train(cache: Path, folder: Path, device: str | None) -> "Run":
    import torch

    from dhd.api.fit import fit
    from dhd.base.progress import log
    from dhd.runs.folder import RunFolder

    command = ("train", cache, "-o", folder, "--set", f"epochs={_EPOCHS}")
    _step("3. Train the DHD head on the cache", *command)
    was_there, level, threads = RunFolder(folder).has_progress(), log.level, torch.get_num_threads()
    log.setLevel(logging.WARNING)  # an epoch is a few steps here, so log none of them
    torch.set_num_threads(1)  # on a busy machine, threads wait longer than steps this small take
    try:
        run = fit(cache, folder, head="dhd", config={"epochs": _EPOCHS}, device=device)
    except DhdError as error:
        if not was_there:
            raise
        raise DhdError(
            f"{folder} is damaged, or was trained with other labels or settings than the demo's. "
            "Move it away, or give another folder."
        ) from error
    finally:
        log.setLevel(level)
        torch.set_num_threads(threads)
    seconds = run.train_seconds
    click.echo(f"Trained in {seconds:.0f} s, and kept the epoch that did best on validation.")
    return run


def _evaluate(run: "Run") -> dict[str, Any]:
    _step("4. Evaluate on the test clips", "eval", run.path)
    found = run.evaluate()
    figures = (found.seen, found.unseen, found.hm, found.auc)
    cells = ["undefined" if value is None else f"{value:.1f}%" for value in figures]
    print_table(("Seen pairs", "Unseen pairs", "Harmonic mean", "AUC"), [cells])
    click.echo(
        "As in papers, these come from a coarse sweep of a bias for unseen pairs.\n"
        f"At validation's best bias, {found.accuracy:.1f}% of the "
        f"{found.seen_samples + found.unseen_samples} clips get the right pair.\n"
        f"A guess among the {found.candidates} would get {100 / found.candidates:.1f}%.",
    )
    return found.to_json()


def _predict(run: "Run", folder: Path) -> list[dict[str, Any]]:
    from dhd.demo.footage import write_new_clips

    clips = write_new_clips(folder)
    command = ("predict", run.path, "--top", 1, min(clips).parent)
    _step("5. Name new clips of pairs that training never saw", *command, unquoted="/*.mp4")
    table, results = [], []
    for (path, truth), (best,) in zip(clips.items(), run.predict(list(clips), top=1), strict=True):
        answer = (best.condition, best.object)
        table.append((path.name, " ".join(truth), " ".join(answer), _verdict(truth == answer)))
        results.append({"path": str(path), "truth": list(truth), **asdict(best)})
    print_table(("Clip", "Shows", "Predicted", ""), table)
    return results


def _search(run: "Run") -> list[dict[str, Any]]:
    command = ("search", run.path, _QUERY, "--top", _HITS)
    _step("6. Search all the footage for such a pair", *command)
    rows, table, results = run.open_cache().rows, [], []
    for hit in run.search(_QUERY, top=_HITS):
        truth = (rows.condition[hit.row], rows.object[hit.row])
        place = (Path(hit.path).name, f"{rows.start[hit.row]:g}-{rows.end[hit.row]:g}")
        table.append((*place, f"{hit.score:.2f}", " ".join(truth), _verdict(truth == _QUERY_PAIR)))
        results.append(asdict(hit) | {"truth": list(truth)})
    print_table(("Video", "Seconds", "Score", "Shows", ""), table)
    click.echo("Add --html hits.html to that command to see the frames.")
    return results


def _verdict(is_right: bool) -> str:
    return "right" if is_right else "wrong"
