"""One optimisation step, with no host synchronisation; on CUDA, replayed as a graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor

from dhd.base.device import cpu_has
from dhd.heads.base import Head, total_loss
from dhd.heads.registry import BUILT_IN, head_name
from dhd.runs.config import Training

_GRAPH_WARMUP_STEPS = 3
_LARGE_BUFFER = 1 << 16
_FEWEST_WEIGHTS_FOR_CPU_BF16 = 1_000_000  # smaller products would not repay the casts


class Trainer:
    """Takes optimisation steps on a head, and holds its optimiser and moving average."""

    def __init__(self, head: Head, training: Training, steps_per_epoch: int) -> None:
        self.head = head
        self._device = device = head.seen.device
        on_cuda = device.type == "cuda"
        self._bf16 = training.precision == "bf16" or (
            training.precision == "auto" and _gains_from_bf16(head)
        )
        self._wants_graph = training.cuda_graph and on_cuda
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: tuple[Tensor, ...] = ()
        self._rate = torch.tensor(0.0, device=device)
        self._sums: dict[str | None, Tensor] = defaultdict(lambda: torch.zeros((), device=device))

        self._parameters = [p for p in head.parameters() if p.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters if p.ndim > 1]},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(
            groups, self._rate, weight_decay=training.weight_decay, fused=True, capturable=on_cuda
        )
        # Made now rather than by the first step, so that a checkpoint can be copied into it.
        for p in self._parameters:
            self._optimizer.state[p] = {
                "step": torch.tensor(0.0, device=device),
                "exp_avg": torch.zeros_like(p),
                "exp_avg_sq": torch.zeros_like(p),
            }

        self._average = _start_average(head) if training.average_epochs else {}
        self._average_steps = max(1.0, training.average_epochs * steps_per_epoch)
        self._average_weight = torch.tensor(1.0, device=device)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._device.type, torch.bfloat16, self._bf16, cache_enabled=False)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within it, the head has the weights to validate and keep."""
        live = self.head.state_dict()
        trained = {name: live[name].clone() for name in self._average}
        for name, value in self._average.items():
            live[name].copy_(value)
        try:
            yield
        finally:
            for name, value in trained.items():
                live[name].copy_(value)

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint must hold. Copy into them to resume."""
        live = self.head.state_dict()
        state = {f"head.{name}": value for name, value in live.items()}
        if self._average:
            state |= {f"average.{name}": value for name, value in (live | self._average).items()}
        for i, p in enumerate(self._parameters):
            state |= {f"adam.{i}.{name}": value for name, value in self._optimizer.state[p].items()}
        return state

    def prepare(self, features: Tensor, labels: Tensor) -> None:
        """Record the step as a CUDA graph, if that is wanted. It trains nothing."""
        if not self._wants_graph:
            return
        self._inputs = (features.half(), labels.clone())
        before = {name: value.clone() for name, value in self.state().items()}
        self.head.train()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_GRAPH_WARMUP_STEPS):
                self._step(*self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._step(*self._inputs)
        for name, value in self.state().items():
            value.copy_(before[name])
        self.take_sums()

    def step(self, features: Tensor, labels: Tensor, learning_rate: float, number: int) -> None:
        """Take step `number`, counted from 0 over the whole run."""
        self._rate.fill_(learning_rate)
        if self._average:  # a plain mean at first, so the start weighs nothing
            self._average_weight.fill_(1 / min(number + 1, self._average_steps))
        if self._graph is None:
            self._step(features, labels)
        else:
            self._inputs[0].copy_(features)
            self._inputs[1].copy_(labels)
            self._graph.replay()

    def take_sums(self) -> dict[str | None, float]:
        """Since the last call: of the loss (None) and its named terms. It waits for the device."""
        sums = {name: float(total) for name, total in self._sums.items()}
        for total in self._sums.values():
            total.zero_()
        return sums

    def _step(self, features: Tensor, labels: Tensor) -> None:
        with self.autocast():
            terms = self.head.loss(features.float(), labels[0], labels[1])
        loss = total_loss(terms)
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._sums[None] += loss.detach()  # a CUDA graph's warm-up has made these tensors
        for name, term in terms.items() if isinstance(terms, Mapping) else ():
            self._sums[name] += term.detach()
        live = self.head.state_dict() if self._average else {}  # a head may replace its tensors
        for name, average in self._average.items():
            average.lerp_(live[name], self._average_weight.to(average.dtype))


def _gains_from_bf16(head: Head) -> bool:
    if (device := head.seen.device).type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    # A user's head may hold operations that the CPU has only in float32.
    return (
        device.type == "cpu"
        and head_name(type(head)) in BUILT_IN
        and sum(p.numel() for p in head.parameters()) >= _FEWEST_WEIGHTS_FOR_CPU_BF16
        and cpu_has("bfloat16")
    )


def _start_average(head: Head) -> dict[str, Tensor]:
    """It leaves out counts, masks, and large buffers such as stored clips."""
    large = {name for name, buffer in head.named_buffers() if buffer.numel() > _LARGE_BUFFER}
    return {
        name: value.clone()
        for name, value in head.state_dict().items()
        if name not in large and value.is_floating_point() and value.isfinite().all()
    }
