"""Ask a chat model each question once, and keep every reply as soon as it arrives."""

import hashlib
import json
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dhd.base.errors import DhdError
from dhd.base.files import WriteError
from dhd.base.progress import log, progress

if TYPE_CHECKING:
    from dhd.datasets.captions.chat import Chat

FORMAT_VERSION = 1
_AT_ONCE = 4
_MAX_REPLY = 500  # characters, far more than a label has


class Answers:
    """One model's replies, cached in a JSON Lines file that models may share."""

    def __init__(self, chat: "Chat", path: Path) -> None:
        self.chat, self.path = chat, path
        self.asked = self.cached = 0
        self._lock = threading.Lock()
        self._replies: dict[str, str] = {}
        stored = path.read_bytes() if path.is_file() else b""
        for line in stored.splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a damaged line is asked again
                record = json.loads(line)
                if record["format_version"] == FORMAT_VERSION and record["reply"]:
                    self._replies[record["key"]] = str(record["reply"])
        # Appending now also shows, before anything is paid for, that the file can be written.
        self._append("\n" if stored and not stored.endswith(b"\n") else "")

    def to(self, prompt: Sequence[dict[str, str]], questions: Iterable[str]) -> dict[str, str]:
        """The reply to each distinct question. An empty one is not cached, and so asked again."""
        start = json.dumps([self.chat.name, self.chat.address, prompt])
        keys = {q: hashlib.sha256((start + q).encode()).hexdigest()[:32] for q in questions}
        new = [question for question, key in keys.items() if key not in self._replies]
        self.asked, self.cached = len(new), len(keys) - len(new)

        def ask(question: str) -> None:
            reply = self.chat.reply([*prompt, {"role": "user", "content": question}])[:_MAX_REPLY]
            record = {"model": self.chat.name, "question": question, "reply": reply}
            record["key"] = keys[question]
            if reply:
                self._append(json.dumps(record | {"format_version": FORMAT_VERSION}) + "\n")
                self._replies[keys[question]] = reply

        # Leaving the block waits for the requests under way, whose replies are paid for.
        with ThreadPoolExecutor(_AT_ONCE) as pool, progress("Asking the model", len(new)) as done:
            try:
                for _ in pool.map(ask, new):
                    done(1)
            except (DhdError, KeyboardInterrupt):
                pool.shutdown(wait=False, cancel_futures=True)
                log.info("Replies are kept in %s. The same command asks only the rest.", self.path)
                raise
        return {question: self._replies.get(key, "") for question, key in keys.items()}

    def _append(self, text: str) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, self.path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise WriteError(error.errno, error.strerror, str(self.path)) from error
