"""`dhd extract`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dhd.cli.common import PATH, json_option, print_json
from dhd.cli.field_options import flags
from dhd.extract.options import Options

_KINDS = ("condition", "object", "pair")


def prompt_options(command: Callable[..., None]) -> Callable[..., None]:
    for kind in reversed(_KINDS):
        command = click.option(
            f"--{kind}-prompt",
            multiple=True,
            metavar="TEMPLATE",
            help=f"Text around each {kind}, which goes at {{}}. Repeat it to average several.",
        )(command)
    return command


def take_prompts(options: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    return {kind: options.pop(f"{kind}_prompt") for kind in _KINDS}


@click.command()
@click.argument("source", metavar="MANIFEST_OR_FOLDER", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The cache to make or continue.")
@click.option(
    "--like",
    metavar="CACHE_OR_RUN",
    type=PATH,
    help="Take the encoders, frames, grid, resizing and prompts from there.",
)
@flags(Options)
@prompt_options
@json_option
def extract(source: Path, output: Path, like: Path | None, as_json: bool, **options: Any) -> None:
    """Embed clips and labels into a feature cache.

    Run it again to resume, or to add new rows and changed files: the cache remembers its
    settings. Under torchrun or srun, the processes share the work.
    """
    from dhd.base.progress import log
    from dhd.extract import pipeline
    from dhd.extract.settings import Settings

    prompts = take_prompts(options)
    summary = pipeline.extract(source, output, Settings(prompts=prompts, **options), like)
    if as_json:
        print_json(summary.to_json())
    else:
        click.echo("\n".join(summary.lines()))
    if summary.unreadable and summary.is_last:
        raise click.ClickException(summary.complaint())
    if summary.unreadable:  # failing now would make the launcher kill those still working
        log.warning("%s", summary.complaint())
