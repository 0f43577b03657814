"""The `dhd` command. Each module here parses, calls the library and prints."""

import atexit
import gc
import io
import logging
import os
import sys
from importlib import import_module
from typing import Any

import click

from dhd import __version__
from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cli.checks import check_command_line

# In the order of a user's work. `dhd NAME` is the command `NAME` of the module `dhd.cli.NAME`.
_COMMANDS = (
    "demo",
    "data",
    "extract",
    "cache",
    "train",
    "eval",
    "predict",
    "index",
    "search",
    "serve",
    "sweep",
    "compare",
    "report",
    "relink",
)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(import_module(f"dhd.cli.{cmd_name}"), cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:  # as for shell completion
            check_command_line(ctx, args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        handler, level = _StderrHandler(), log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `dhd ... | head` expects
        except (DhdError, OSError) as error:
            if os.environ.get("DHD_TRACEBACK"):
                raise
            raise click.ClickException(str(error)) from error
        finally:
            log.removeHandler(handler)
            log.setLevel(level)
            log.propagate = True


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Recognise and find condition-object pairs that training never saw."""
    # Importing torch makes a million lasting objects. Looking among them for garbage, on the way
    # and again at the exit, would take a second of every command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not be UTF-8
