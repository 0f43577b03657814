"""`dhd extract`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dhd.cli.common import PATH, device_option, json_option, print_json, rate

_KINDS = ("condition", "object", "pair")


def text_options(command: Callable[..., None]) -> Callable[..., None]:
    for kind in reversed(_KINDS):
        command = click.option(
            f"--{kind}-prompt",
            multiple=True,
            metavar="TEMPLATE",
            help=f"Text around each {kind}, which goes at {{}}. Repeat it to average several.",
        )(command)
    return click.option(
        "--text-encoder",
        metavar="NAME",
        help="A sentence-transformers name or folder, or an image-text model named as for "
        "--encoder.  [default: the encoder's own text tower, else all-MiniLM-L6-v2]",
    )(command)


def take_prompts(options: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    return {kind: options.pop(f"{kind}_prompt") for kind in _KINDS}


resize_option = click.option(
    "--resize",
    type=click.Choice(["crop", "squash", "pad"], case_sensitive=False),
    help="How a frame is fitted to the encoder.  [default: the encoder's own, mostly crop]",
)


add_option = click.option(
    "--add", is_flag=True, help="Put the rows beside those that the cache has, not in their place."
)


@click.command()
@click.argument("source", metavar="MANIFEST_OR_FOLDER", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The cache to make or continue.")
@click.option(
    "--timeline/--no-timeline",
    default=None,
    help="Keep each whole video at a steady rate, to find moments in, or else as one clip.  "
    "[default: a timeline if a folder or file has a video of over 30 s]",
)
@click.option("--fps", type=rate, metavar="RATE", help="A timeline's steps a second.  [default: 1]")
@add_option
@click.option(
    "--encoder",
    metavar="NAME",
    help="A transformers model as hf:REPOSITORY or hf:FOLDER; an open_clip MODEL:TAG, "
    "hf-hub:REPOSITORY or local-dir:FOLDER; or timm:MODEL.  "
    "[default: hf:google/siglip2-base-patch16-224]",
)
@click.option(
    "--like",
    metavar="CACHE_OR_RUN",
    type=PATH,
    help="Take the encoders, frames, grid, resizing and prompts from there.",
)
@text_options
@click.option(
    "--frames", type=int, help="Frames to take from each clip.  [default: a clip encoder's, else 8]"
)
@click.option(
    "--grid",
    type=int,
    metavar="N",
    help="Also keep N x N local features of each frame, which take N x N times the space.",
)
@resize_option
@click.option(
    "--decoder",
    type=click.Choice(["av", "decord"], case_sensitive=False),
    help="[default: av]",
)
@device_option
@click.option(
    "--precision",
    type=click.Choice(["auto", "float32", "float16", "bfloat16", "int8"], case_sensitive=False),
    help="The encoder's arithmetic. auto is float16 on CUDA. On a CPU it is int8 for an encoder "
    "that keeps its features so, else bfloat16 or float32.  [default: auto]",
)
@click.option("--compile", is_flag=True, help="Run the encoder through torch.compile.")
@click.option(
    "--batch-size", type=int, help="Frames in a batch.  [default: 256 on CUDA, else up to 32]"
)
@click.option("--workers", type=int, help="Decoding processes.  [default: by the cores]")
@click.option(
    "--timeout",
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    help="Give up on a file when its decoder makes no progress for this long.",
)
@click.option("--skip-missing", is_flag=True, help="List files that do not exist, and go on.")
@click.option(
    "--frame-folders/--no-frame-folders",
    default=None,
    help="In a plain folder, each folder of images is one clip.",
)
@click.option(
    "--redo",
    multiple=True,
    metavar="PATTERN",
    help="Extract again the files that match, such as '*.webp', where an earlier release misread "
    "them. Each clip is redone once, so the same command resumes.",
)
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
