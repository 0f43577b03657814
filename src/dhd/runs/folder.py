"""The files of a run. docs/runs.md describes the format."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.base.files import PARTIAL_SUFFIX, read_versioned_json, replacing, write_json
from dhd.base.locks import file_lock, file_version
from dhd.base.progress import log
from dhd.heads.base import Head, Task
from dhd.heads.detector import Detector
from dhd.heads.registry import BUILT_IN, head_name
from dhd.manifest.read_write import STORED_MANIFEST, save_rows
from dhd.manifest.rows import Rows
from dhd.manifest.vocabulary import Vocabulary
from dhd.runs.digests import json_digest, rows_digest, tensors_digest, weights_digest
from dhd.runs.migrate import migrate_run
from dhd.runs.schema import IDENTITY, METRICS, by_world, check_schema, record

FORMAT_VERSION = 1
DESCRIPTION = "run.json"
_VOCABULARY = "vocabulary.json"
_HISTORY = "history.json"
_TASK = "task.safetensors"
_WEIGHTS = "weights.safetensors"
_PRIOR = "prior.safetensors"
_PROBE = "probe.safetensors"
_DETECTOR = "detector.safetensors"
_CHECKPOINT = "checkpoint.safetensors"
_RESULTS = (_WEIGHTS, _HISTORY, _PRIOR, _PROBE, _DETECTOR)
_LOCK = ".lock"
_SUCCESSOR = ".next"
_ARRIVING = ".new"

_CURE = "Restore it from a copy, or train again with --overwrite."
_CHANGED = "is damaged: it differs from what training wrote"
_PLACE = record(relative=str, absolute=str)
_METRICS = record(**METRICS, seen_samples=int, unseen_samples=int)
_EPOCH: Any = record(epoch=int, loss=float, val=_METRICS | None, seconds=float)
_RESULT = record(
    bias=by_world(float),
    validation=by_world(_METRICS) | None,
    best_epoch=int,
    train_seconds=float,
    weights_digest=str,
)
_SCHEMAS = {
    DESCRIPTION: record(
        head=str,
        config=dict,
        identity=IDENTITY,
        data_digest=str,
        cache=_PLACE,
        manifest=_PLACE | None,
        result=_RESULT | None,
    ),
    _VOCABULARY: record(conditions=list[str], objects=list[str]),
    _HISTORY: list[_EPOCH],
    _CHECKPOINT: record(history=list[_EPOCH], best_epoch=int),
}


def check_free(folder: Path, kind: str) -> None:
    """Refuse a place that holds something other than a "run" or a "sweep"."""
    # Look for the description last: another process may be writing it.
    is_taken = any(folder.glob("[!.]*")) if folder.is_dir() else folder.exists()
    if is_taken and not (folder / f"{kind}.json").is_file():
        raise DhdError(
            f"{folder} exists and is not a {kind}: it has no {kind}.json. "
            "Choose a new or empty folder."
        )


class RunFolder:
    """Reads and writes the files of one run. Reading checks each against its stored digest."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def exists(self) -> bool:
        return self.file(DESCRIPTION).is_file()

    def file(self, name: str) -> Path:
        """Where to read a file, also during `adopt_successor` or after a kill within it."""
        arriving = self.path / _ARRIVING / name
        return arriving if arriving.exists() else self.path / name

    def version(self) -> object:
        """A value that changes with each step in which training replaces the run."""
        return self.exists() and [file_version(self.path / n) for n in (_ARRIVING, DESCRIPTION)]

    @property
    def successor(self) -> "RunFolder":
        """Where a run that is to replace this one trains, so that this one stays until then."""
        return RunFolder(self.path / _SUCCESSOR)

    def adopt_successor(self) -> None:
        """Replace this run with its finished successor. The one rename decides which is read."""
        self.successor.path.rename(self.path / _ARRIVING)
        self._move_in()

    def _move_in(self) -> None:
        arriving = self.path / _ARRIVING
        if (arriving / DESCRIPTION).exists():
            for name in {_CHECKPOINT, *_RESULTS} - self.describe()["digests"].keys():
                (self.path / name).unlink(missing_ok=True)
            # The description goes last, since a server takes it for the sign of a new run.
            for file in sorted(arriving.iterdir(), key=lambda file: file.name == DESCRIPTION):
                file.replace(self.path / file.name)
        shutil.rmtree(arriving, ignore_errors=True)

    def describe(self) -> dict[str, Any]:
        """The content of run.json, in today's form."""
        if not self.exists():
            raise DhdError(
                f"{self.path} is not a run: it has no {DESCRIPTION}. "
                "Give the folder that `dhd train -o` wrote."
            )
        stored = read_versioned_json(self.file(DESCRIPTION), FORMAT_VERSION)
        check_schema(self.path / DESCRIPTION, stored, _SCHEMAS[DESCRIPTION], _CURE)
        description = migrate_run(stored)
        digests = description["digests"]
        check_schema(self.path / DESCRIPTION, digests, dict[str, str], _CURE)
        if digests and digests.get(DESCRIPTION) != _description_digest(stored):
            raise self._damaged(DESCRIPTION, _CHANGED)
        return description

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other training or indexing here: two at once would mix their files."""
        for wait in (False, True):
            with file_lock(self.path / _LOCK, wait=wait) as is_held:
                if is_held:
                    self._move_in()
                    yield
                    return
            log.warning("Another process is training or indexing in %s. Waiting for it.", self.path)

    def has_progress(self) -> bool:
        return any((self.path / name).exists() for name in (_CHECKPOINT, _WEIGHTS))

    def has_checkpoint(self) -> bool:
        return (self.path / _CHECKPOINT).exists()

    def begin(
        self,
        description: dict[str, Any],
        vocabulary: Vocabulary,
        task: Task,
        train_keys: NDArray[np.uint64],
        train_footage: NDArray[np.int64],
        manifest: Rows | None,
        *,
        afresh: bool,
    ) -> None:
        """Write all that is known before training. Unless `afresh`, a checkpoint stays."""
        words = {"conditions": vocabulary.conditions, "objects": vocabulary.objects}
        tensors = {name: value for name, value in vars(task).items() if isinstance(value, Tensor)}
        sizes = {name: value for name, value in vars(task).items() if isinstance(value, int)}
        tensors["train_keys"] = torch.from_numpy(train_keys.view(np.int64))
        tensors["train_footage"] = torch.from_numpy(train_footage)
        # In this order, a kill never leaves a description beside another run's checkpoint.
        if afresh:
            (self.path / _CHECKPOINT).unlink(missing_ok=True)
        digests = {_VOCABULARY: json_digest(words), _TASK: tensors_digest(tensors, sizes)}
        if manifest is not None:
            digests[STORED_MANIFEST] = rows_digest(manifest)
        self._write_description({"format_version": FORMAT_VERSION, **description}, digests)
        for name in _RESULTS if afresh else ():
            (self.path / name).unlink(missing_ok=True)
        write_json(self.path / _VOCABULARY, words)
        self._save(_TASK, tensors, sizes)
        if manifest is not None:
            save_rows(manifest, self.path / STORED_MANIFEST)

    def finish(
        self,
        weights: Mapping[str, Tensor],
        prior: Tensor | None,
        probe: dict[str, Tensor] | None,
        detector: Detector | None,
        history: list[dict[str, Any]],
        result: dict[str, Any],
    ) -> None:
        write_json(self.path / _HISTORY, history)
        digests = {_HISTORY: json_digest(history)}
        priors = None if prior is None else {"prior": prior}
        own = None if detector is None else asdict(detector)
        for name, tensors in {
            _WEIGHTS: weights,
            _PRIOR: priors,
            _PROBE: probe,
            _DETECTOR: own,
        }.items():
            if tensors is not None:
                self._save(name, tensors, {})
                digests[name] = tensors_digest(tensors, {})
        self._write_description(self.describe() | {"result": result}, digests)
        for leftover in (self.path / _CHECKPOINT, *self.path.glob(f".*{PARTIAL_SUFFIX}")):
            leftover.unlink(missing_ok=True)

    def save_checkpoint(self, state: Mapping[str, Tensor], notes: dict[str, Any]) -> None:
        """It holds its own digest, so that one rename replaces both."""
        state = {name: value.cpu() for name, value in state.items()}
        self._save(_CHECKPOINT, state, notes | {"digest": tensors_digest(state, notes)})
        write_json(self.path / _HISTORY, notes["history"])

    def restore_checkpoint(self, state: Mapping[str, Tensor]) -> dict[str, Any]:
        """Copy the checkpoint into `state` and return its notes, or nothing if there is none."""
        if not self.has_checkpoint():
            return {}
        try:
            stored, notes = self._load(_CHECKPOINT)
            check_schema(self.path / _CHECKPOINT, notes, _SCHEMAS[_CHECKPOINT], _CURE)
            if {k: v.shape for k, v in stored.items()} != {k: v.shape for k, v in state.items()}:
                raise DhdError(
                    f"{self.path / _CHECKPOINT} does not fit the head's present code. "
                    "Start again with --overwrite."
                )
        except DhdError:
            if self.path.name == _SUCCESSOR:  # or --overwrite would resume from it again
                shutil.rmtree(self.path)
            raise
        for name, value in state.items():
            value.copy_(stored[name])
        return notes

    def read_vocabulary(self, task: Task) -> Vocabulary:
        words = self._read_json(_VOCABULARY)
        vocabulary = Vocabulary(tuple(words["conditions"]), tuple(words["objects"]))
        if vocabulary.shape != task.seen.shape:
            raise self._damaged(_VOCABULARY, f"does not fit {_TASK}")
        return vocabulary

    def check_stored_manifest(self, rows: Rows) -> None:
        """A user's own manifest may change, but not the copy of one that was given in memory."""
        if self._stored_digest(STORED_MANIFEST) not in (None, rows_digest(rows)):
            raise self._damaged(STORED_MANIFEST, _CHANGED)

    def read_history(self) -> list[dict[str, Any]]:
        return self._read_json(_HISTORY)

    def read_prior(self) -> Tensor:
        return self._load(_PRIOR)[0]["prior"]

    def read_probe(self) -> dict[str, Tensor] | None:
        """For a user's head, a few clips' `features` and the `scores` that training left."""
        return self._load(_PROBE)[0] if self._stored_digest(_PROBE) else None

    def read_detector(self) -> Detector | None:
        """Only a run that trained on a timeline has one."""
        return Detector(**self._load(_DETECTOR)[0]) if self._stored_digest(_DETECTOR) else None

    def read_task(self) -> tuple[Task, NDArray[np.uint64], NDArray[np.int64] | None]:
        """The task, and the training clips' keys and footage. Early releases stored no footage."""
        tensors, sizes = self._load(_TASK)
        try:
            train_keys = tensors.pop("train_keys").numpy().view(np.uint64)
            footage = tensors.pop("train_footage", None)
            fields: dict[str, Any] = sizes | tensors
            return Task(**fields), train_keys, None if footage is None else footage.numpy()
        except (KeyError, TypeError) as error:
            raise self._damaged(_TASK) from error

    def load_weights(self, head: Head) -> None:
        try:
            head.load_state_dict(self._load(_WEIGHTS)[0])
        except RuntimeError as error:
            raise DhdError(
                f"The weights in {self.path / _WEIGHTS} do not fit {head_name(type(head))}: "
                f"{' '.join(str(error).split())} Name the class that trained them."
            ) from error
        stored = self.describe()
        if not stored["digests"] and weights_digest(head) != stored["result"]["weights_digest"]:
            # That digest follows the order of the state dict, which the class decides.
            own = "" if stored["head"] in BUILT_IN else ", unless the head's layers were reordered"
            raise self._damaged(_WEIGHTS, f"or {_TASK} beside it is damaged{own}")

    def _write_description(self, description: dict[str, Any], digests: dict[str, str]) -> None:
        description = description | {"digests": description.get("digests", {}) | digests}
        description["digests"][DESCRIPTION] = _description_digest(description)
        write_json(self.path / DESCRIPTION, description)

    def _save(self, name: str, tensors: Mapping[str, Tensor], notes: dict[str, Any]) -> None:
        # Copies, because safetensors refuses weights that a head ties together.
        copies = {k: v.detach().to("cpu", copy=True).contiguous() for k, v in tensors.items()}
        with replacing(self.path / name) as partial:
            partial.write_bytes(save(copies, {"dhd": json.dumps(notes)}))

    def _load(self, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        try:
            with safe_open(self.file(name), "pt") as file:
                names = file.keys()
                tensors = {k: file.get_tensor(k) for k in names}
                notes = dict(json.loads(file.metadata()["dhd"]))
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise self._damaged(name) from error
        digest = notes.pop("digest", None) or self._stored_digest(name)
        if digest and digest != tensors_digest(tensors, notes):
            raise self._damaged(name, _CHANGED)
        return tensors, notes

    def _read_json(self, name: str) -> Any:
        try:
            value = json.loads(self.file(name).read_bytes())
        except (OSError, ValueError) as error:
            raise self._damaged(name) from error
        check_schema(self.path / name, value, _SCHEMAS[name], _CURE)
        if self._stored_digest(name) not in (None, json_digest(value)):
            raise self._damaged(name, _CHANGED)
        return value

    def _stored_digest(self, name: str) -> str | None:
        return self.describe()["digests"].get(name)

    def _damaged(self, name: str, fault: str = "is missing or damaged") -> DhdError:
        return DhdError(f"{self.path / name} {fault}. {_CURE}")


def _description_digest(description: dict[str, Any]) -> str:
    """It leaves out where the data and the encoders are, which may change, as by `dhd relink`."""
    places = {"cache": None, "manifest": description["manifest"] is not None}
    identity = description["identity"]
    identity = identity | dict.fromkeys(identity.keys() & {"encoder", "text_encoder"})
    digests = description["digests"] | {DESCRIPTION: None}
    return json_digest(description | places | {"identity": identity, "digests": digests})
