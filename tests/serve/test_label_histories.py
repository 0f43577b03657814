"""Two clients, a spreadsheet and kills take turns at one labels file, beside a model of it."""

import csv
import io
import random
from collections import Counter
from contextlib import suppress

import pytest

from dhd.manifest import label_file, row_patches
from dhd.manifest.label_file import Change, ConflictError, LabelFile
from dhd.manifest.label_history import LabelHistory
from dhd.manifest.labels import Label
from dhd.manifest.read_write import read_manifest

WORDS = ("open", "a much longer word", "x", 'say "hi", then go', "café")


class Killed(BaseException):
    """Like a real kill, it passes every `except Exception`."""


class World:
    def __init__(self, folder, seed, monkeypatch):
        self.rng, self.monkeypatch = random.Random(seed), monkeypatch
        monkeypatch.setattr("secrets.token_hex", lambda size: self.rng.randbytes(size).hex())
        self.file, self.media = folder / "labels.csv", str(folder / "a.mp4")
        given = [{"path": self.media, "start": 100 + i, "end": 101 + i} for i in range(3)]
        words = {"condition": "given", "object": "thing", "split": "train"}
        self.rows = read_manifest([row | words for row in given])
        self.clients = [self.client() for _ in range(2)]
        self.confirmed = {}
        """By id, what the last confirmed save said, until someone knowingly changes it."""
        self.copies, self.spans, self.outcomes = [], iter(range(100)), Counter()
        self.add(self.clients[0])

    def client(self):
        return {"file": LabelFile(self.file, self.rows), "seen": {}, "saves": []}

    def labels(self):
        """As a new server finds them."""
        fresh = LabelFile(self.file, self.rows)
        with fresh.reading() as labelled:
            found = {entry.label.id: entry.label for entry in labelled if entry.label.pair}
        return found, {saved.id: saved for saved, _ in fresh.lost()}

    def confirm(self, client, saved):
        client["saves"] += filter(None, [saved.name])
        for _, after, _ in saved.steps:
            self.confirmed[after.id] = client["seen"][after.id] = after

    def look(self, client):
        with client["file"].reading() as labelled:
            client["seen"] = {entry.label.id: entry.label for entry in labelled}

    def add(self, client):
        start = self.rng.choice([next(self.spans), 0])
        label = Label(self.media, start, start + 1, self.rng.choice(WORDS), "door")
        self.confirm(client, client["file"].save([Change(label)]))

    def change(self, client, **changes):
        if seen := [label for label in client["seen"].values() if label.pair]:
            old = self.rng.choice(seen)
            now = self.now.get(old.id)
            saved = client["file"].save([Change(old._replace(**changes), old.version)])
            # It may replace only what its sender has seen.
            assert saved.name is None or (now and now.claim == old.claim)
            self.confirm(client, saved)

    def correct(self, client):
        self.change(client, condition=self.rng.choice(WORDS))

    def move(self, client):
        self.change(client, end=200 + self.rng.randrange(10**4) / 8)

    def remove(self, client):
        self.change(client, condition="", object="")

    def undo(self, client):
        if client["saves"]:
            saved = client["file"].undo(client["saves"].pop())
            self.confirm(client, saved._replace(name=None))

    def restore(self, client):
        self.confirm(client, client["file"].restore(self.lost))

    def dismiss(self, client):
        client["file"].dismiss(self.lost)
        for name in self.lost:
            self.confirmed.pop(name, None)

    def open_a_copy(self, _):
        self.copies.append(self.file.read_bytes())

    def save_the_copy(self, _):
        if self.copies:
            self.file.write_bytes(self.rng.choice(self.copies))

    def edit_the_file(self, _):
        """It sorts the rows, and then retypes a word, deletes a row, or copies one."""
        lines = csv.reader(io.StringIO(self.file.read_text("utf-8-sig")))
        header, *rows = (cells for cells in lines if len(cells) > 1)
        self.rng.shuffle(rows)
        kind = self.rng.choice(["retype", "delete", "copy"]) if len(rows) > 1 else ""
        if kind == "retype":
            rows[0][header.index("condition")] = f"typed {self.rng.random()}"[:12].replace(".", "")
        elif kind == "delete":
            del rows[0]
        elif kind == "copy":
            rows.append(list(rows[0]))
            rows[-1][header.index("end")] = f"{2000 + self.rng.random():.6f}"
        with self.file.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        for name, label in self.labels()[0].items():
            old = self.confirmed.get(name)
            if old and old.revision == label.revision and old.claim != label.claim:
                del self.confirmed[name]  # an edit of the newest row is meant

    def kill(self, client):
        """During a save: within its record, before the file is written, or within that."""

        def cut_record(history, line):
            append(history, line[: self.rng.randrange(len(line))])
            raise Killed

        def cut_patches(path, patches):
            whole = self.rng.randrange(len(patches))
            offset, old, new = patches[whole]
            cut = row_patches.Patch(offset, old, new[: self.rng.randrange(len(new) + 1)])
            write(path, [*patches[:whole], cut])
            raise Killed

        def die(*_):
            raise Killed

        append, write, before = LabelHistory._append, row_patches._write, self.confirmed.copy()
        self.look(client)
        with self.monkeypatch.context() as patch, suppress(Killed):
            if self.rng.random() < 0.2:
                patch.setattr(LabelHistory, "_append", cut_record)
            patch.setattr(row_patches, "_write", cut_patches)
            patch.setattr(label_file, "replacing", die)
            self.rng.choice([self.add, self.correct, self.move, self.remove])(client)
        client.update(self.client())
        history = LabelHistory(self.file)
        history.read()
        for name, step in history.latest.items():  # an unconfirmed save may have been made
            if name in before and step.after.revision > before[name].revision:
                self.confirmed[name] = step.after

    def check(self):
        self.now, self.lost = self.labels()
        claims = Counter(label.claim for label in self.now.values())
        assert max(claims.values(), default=1) == 1, "a label is doubled"
        for name, label in self.confirmed.items():
            is_there = label.claim in claims if label.pair else name not in self.now
            assert is_there or self.lost[name].claim == label.claim

    def step(self):
        self.check()
        actions = [self.add, self.add, self.look, self.look, self.correct, self.correct, self.move]
        actions += [self.remove, self.undo, self.restore, self.dismiss, self.kill, self.kill]
        action = self.rng.choice(
            [*actions, self.open_a_copy, self.save_the_copy, self.edit_the_file]
        )
        try:
            action(self.rng.choice(self.clients))
            self.outcomes[action.__name__] += 1
        except ConflictError:
            assert self.labels()[0] == self.now
            self.outcomes["conflict"] += 1


@pytest.mark.parametrize("seed", range(4))
def test_no_confirmed_label_is_lost_in_silence_or_doubled(tmp_path, monkeypatch, seed):
    if seed % 2:  # as for a large file
        monkeypatch.setattr(row_patches, "_ROWS_WORTH_PATCHING", 0)
    monkeypatch.setattr("os.fsync", lambda _: None)
    world = World(tmp_path, seed, monkeypatch)
    for _ in range(100):
        world.step()
    world.check()
    assert {"conflict", "kill", "save_the_copy"} <= set(world.outcomes)
