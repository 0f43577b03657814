"""dhd's commands run for the page, in processes of their own, which can be stopped at any point."""

import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import psutil

_EPOCH = re.compile(r"Epoch (\d+)/(\d+)")
_WARNING, _LINES_KEPT = "Warning: ", 20
_LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)  # so that searches go first


class Job:
    """Each command starts once the one before has succeeded."""

    def __init__(self, commands: Sequence[Sequence[str]]) -> None:
        self.state: Literal["running", "done", "failed", "cancelled"] = "running"
        self._lines = deque(["Starting."], _LINES_KEPT)
        self._warnings: dict[str, None] = {}
        self._share: float | None = None
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=(commands,), daemon=True)
        self._thread.start()

    def progress(self) -> dict[str, Any]:
        """The last line that it printed or, if it failed, its error."""
        lines = list(self._lines)
        error = "\n".join(lines).partition("Error: ")[2] if self.state == "failed" else ""
        found = {"state": self.state, "line": error or lines[-1], "share": self._share}
        return found | {"warnings": list(self._warnings)[:_LINES_KEPT]}

    def cancel(self) -> None:
        with self._lock:
            if self.state == "running":
                self.state = "cancelled"
                if self._process:
                    self._process.kill()
        self._thread.join()

    def _run(self, commands: Sequence[Sequence[str]]) -> None:
        try:
            is_done = all(map(self._succeeds, commands))
        except OSError as error:
            self._lines.append(str(error))
            is_done = False
        with self._lock:
            if self.state == "running":
                self.state = "done" if is_done else "failed"

    def _succeeds(self, words: Sequence[str]) -> bool:
        with self._lock:
            if self.state != "running":
                return False
            self._share = None
            self._lines.append(f"Running dhd {words[0]}.")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", "dhd", *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            )
        with self._process as process:
            with suppress(psutil.Error):
                psutil.Process(process.pid).nice(_LOW_PRIORITY)
            for line in filter(None, map(str.strip, process.stderr or ())):
                if line.startswith(_WARNING):
                    self._warnings[line.removeprefix(_WARNING)] = None
                else:
                    self._lines.append(line)
                if epoch := _EPOCH.match(line):
                    self._share = int(epoch[1]) / int(epoch[2])
        if process.returncode < 0:
            self._lines.append("Error: The system ended it, perhaps for lack of memory.")
        return not process.returncode
