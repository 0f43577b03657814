"""Pictures that were dropped on the page as examples. They last as long as the server."""

import hashlib
import re
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from dhd.base.errors import DhdError
from dhd.base.files import replacing
from dhd.media.formats import sniff
from dhd.serve.footage import NotFoundError

_MOST_KEPT = 100


class Pictures:
    """Each is named by a hash of its content, and decoded by that content and not by its suffix."""

    def add(self, content: bytes) -> str:
        name = hashlib.blake2b(content, digest_size=8).hexdigest()
        with replacing(self._file(name)) as partial:
            partial.write_bytes(content)
            if sniff(str(partial), "image") != "picture":
                raise DhdError("That is not a picture. Drop a JPEG, PNG, WebP or the like.")
        files = sorted(Path(self._folder.name).glob("*.png"), key=lambda f: f.stat().st_mtime)
        for file in files[:-_MOST_KEPT]:
            file.unlink()
        return name

    def path(self, name: str) -> str:
        if not (re.fullmatch(r"[0-9a-f]{16}", name) and self._file(name).exists()):
            raise NotFoundError("The server no longer has that picture. Drop it on the page again.")
        return str(self._file(name))

    def close(self) -> None:
        self._folder.cleanup()

    def _file(self, name: str) -> Path:
        return Path(self._folder.name, f"{name}.png")

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="dhd-")
