"""`dhd serve`."""

import logging
import re
import secrets
import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import click

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cli.common import PATH, device_option, is_cache, own_head_option


def _token(_context: click.Context, _parameter: click.Parameter, token: str | None) -> str | None:
    if token is not None and not re.fullmatch(r"[\w.~-]{16,200}", token, re.ASCII):
        raise click.BadParameter("Give 16 to 200 letters, digits, - or _.")
    return token


@click.command()
@click.argument("source", metavar="CACHE_OR_RUN", type=PATH)
@click.option("--cache", type=PATH, help="With a run, show another cache, labelled or not.")
@click.option(
    "--labels",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False),
    help="The CSV manifest that labels are saved to.  [default: CACHE-labels.csv]",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any."
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen. 0.0.0.0 lets in other machines, if they have the token.",
)
@click.option(
    "--allow-host",
    metavar="NAME",
    multiple=True,
    help="Another name that this server is reached by, as through a proxy. Repeatable.",
)
@click.option(
    "--token",
    envvar="DHD_TOKEN",
    show_envvar=True,
    callback=_token,
    help="What clients must give.  [default: a random one]",
)
@own_head_option
@device_option
def serve(
    source: Path,
    cache: Path | None,
    labels: Path | None,
    port: int,
    host: str,
    allow_host: tuple[str, ...],
    token: str | None,
    head: str | None,
    device: str | None,
) -> None:
    """Search, watch and label footage in the browser, with a JSON API at /api."""
    is_cache(source, cache=cache, head=head)
    with _listen(host, port) as listener:
        log.info("Opening %s.", source)

        from dhd.serve.app import create_server
        from dhd.serve.guard import Access
        from dhd.serve.workspace import Workspace

        log.setLevel(logging.WARNING)  # the page says how it read each query
        work = Workspace(source, cache=cache, labels=labels, head=head, device=device)
        work.warm_up()
        address, port = listener.getsockname()[:2]
        token = token or secrets.token_urlsafe(24)
        server = create_server(work, Access(token, (host, *allow_host)), listener)
        name = socket.gethostname() if ip_address(address).is_unspecified else host
        url = f"http://{f'[{name}]' if ':' in name else name}:{port}/"
        click.echo(f"Open {url}?token={token}")
        if next(iter(work.available())) == "retrained":
            click.echo(f"Searching with {work.retrained.path}, which was trained on your labels.")
        click.echo(f"Labels are saved to {work.labels_path}. Ctrl-C stops the server.")
        with suppress(KeyboardInterrupt):
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    """Before the seconds of loading, so that a busy port is reported at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise DhdError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from error
