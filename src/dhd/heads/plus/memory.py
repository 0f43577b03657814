"""The memory of dhd-plus: kernel ridge regression from training clips to one kind of primitive.

Shapes: N training clips, M centres, W words, and P partners, which are words of the other kind.
Each word has a regression of its own, because a clip's ridge depends on the word and its partner.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dhd.base.progress import log, progress

_TOLERANCE = 0.01
_MOST_ITERATIONS = 100
_MOST_NYSTROM_ITERATIONS = 10
_WORDS_AT_ONCE = 512
_CLIPS_AT_ONCE = 1024
_KEPT_KERNEL_BYTES = 2 << 30  # any more of the (N, M) kernel is computed again in each iteration
_GRAM_CLIPS_PER_CENTRE = 6
_JITTER = 0.01
_CENTRES_NOISE = 0.1


class KernelRidge(nn.Module):
    """`k(x, clips) @ coefficients`, with `k(a, b) = exp(sharpness (a . b - 1))`."""

    clips: Tensor
    coefficients: Tensor

    def __init__(self, size: int, dim: int, words: int, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness
        self.register_buffer("clips", torch.zeros(size, dim))
        self.register_buffer("coefficients", torch.zeros(size, words))

    def fit(self, clips: Tensor, labels: Tensor, partners: Tensor, ridge: Tensor) -> None:
        """Fit (N, dim) clips to their centred one-hot (N,) labels.

        `ridge` is (P, W), and `partners` gives each clip's row of it. With more clips than the
        memory holds, the solution is sought among the kernels of M centres (Nyström's method).
        """
        if len(clips) <= len(self.clips):
            self._fit_exactly(clips.float(), labels, ridge[partners])
        else:
            log.info("Fitting a memory of %s centres to every clip.", f"{len(self.clips):,}")
            self._choose_centres(clips, labels * len(ridge) + partners)
            # What the centres cannot express is noise to them, and being few they need less ridge.
            self._fit_to_centres(clips, labels, partners, 1 / (_CENTRES_NOISE + ridge / 3))

    def forward(self, clips: Tensor) -> Tensor:
        """(B, dim) -> (B, W), near 1 for the right word and near 0 for the others."""
        return self._kernel(clips) @ self.coefficients

    def _kernel(self, clips: Tensor) -> Tensor:
        return (clips.float() @ self.clips.T).sub_(1).mul_(self.sharpness).exp_()

    def _fit_exactly(self, clips: Tensor, labels: Tensor, ridge: Tensor) -> None:
        """Each word's `(K + diag(ridge)) a = y`."""
        targets = torch.zeros_like(ridge).scatter_(1, labels[:, None], 1.0)
        targets -= targets.mean(0)
        self.clips[: len(clips)] = clips
        kernel = self._kernel(clips)[:, : len(clips)]

        def solve(ridge: Tensor, targets: Tensor) -> Tensor:
            def multiply(x: Tensor) -> Tensor:
                return (ridge * x).addmm_(kernel, x)

            return conjugate_gradients(multiply, targets, 1 / (1 + ridge), _MOST_ITERATIONS)

        for first in range(0, ridge.shape[1], _WORDS_AT_ONCE):
            words = slice(first, first + _WORDS_AT_ONCE)
            self.coefficients[: len(clips), words] = solve(ridge[:, words], targets[:, words])

    def _choose_centres(self, clips: Tensor, pairs: Tensor) -> None:
        """Each centre is the mean of a few clips, mostly of one pair, so every clip has a part."""
        groups = pairs.argsort(stable=True).tensor_split(len(self.clips))
        self.clips.copy_(torch.stack([clips[group].float().mean(0) for group in groups]))

    def _fit_to_centres(
        self, clips: Tensor, labels: Tensor, partners: Tensor, weight: Tensor
    ) -> None:
        """Each word's `(K' diag(weight) K + K_MM) a = K' diag(weight) y`, with K (N, M).

        Nearly all weights are the least one. So the system with only that weight, which all words
        share, is the preconditioner. What remains touches a clip's few seen pairs alone.
        """
        least, words = weight.min(), weight.shape[1]
        mean = labels.bincount(minlength=words) / len(labels)
        order, sizes = partners.argsort(stable=True), partners.bincount().tolist()
        targets, totals = self.clips.new_zeros(words, len(self.clips)), []
        blocks = []
        room = _KEPT_KERNEL_BYTES // (2 * len(self.clips))
        with progress("Comparing clips with the memory", len(clips)) as advance:
            for partner, group in enumerate(order.split(sizes)):
                columns = (weight[partner] > least).nonzero()[:, 0]
                for rows in group.split(_CLIPS_AT_ONCE) if len(group) else ():
                    kernel, room = self._kernel(clips[rows]), room - len(rows)
                    present, place = labels[rows].unique(return_inverse=True)
                    one_hot = nn.functional.one_hot(place).T * weight[partner, present, None]
                    targets[present] += one_hot @ kernel
                    totals.append(kernel.sum(0))
                    blocks.append((rows, partner, columns, kernel.half() if room >= 0 else None))
                    advance(len(rows))
        targets -= (mean * weight[[partner for _, partner, *_ in blocks]]).T @ torch.stack(totals)
        whitening = self._whitening(clips, weight)

        def multiply(x: Tensor) -> Tensor:  # (M, W), in the coordinates that `whitening` gives
            coefficients = x.T @ whitening
            product = torch.zeros_like(coefficients)
            for rows, partner, columns, kept in blocks:
                if len(columns):
                    kernel = self._kernel(clips[rows]) if kept is None else kept.float()
                    extra = weight[partner, columns, None] - least
                    product[columns] += (coefficients[columns] @ kernel.T * extra) @ kernel
            return x.addmm(whitening, product.T)

        solution = conjugate_gradients(
            multiply, whitening @ targets.T, 1.0, _MOST_NYSTROM_ITERATIONS
        )
        self.coefficients.copy_(whitening.T @ solution)

    def _whitening(self, clips: Tensor, weights: Tensor) -> Tensor:
        """(M, M) the inverse Cholesky factor of `weight K'K + K_MM`, with K'K from a sample."""
        size, weight = len(self.clips), float(weights.min())
        # Where all weights are alike this is the whole system, and a sample would waste the rest.
        count = len(clips) if weights.max() == weight else _GRAM_CLIPS_PER_CENTRE * size
        sample = torch.randperm(len(clips))[:count].to(clips.device)
        shift = self._kernel(clips[sample[:_CLIPS_AT_ONCE]]).mean(0)
        gram, total = self.clips.new_zeros(size, size), torch.zeros_like(shift)
        with progress("Preparing the memory's solver", len(sample)) as advance:
            for rows in sample.split(_CLIPS_AT_ONCE):
                kernel = self._kernel(clips[rows]).sub_(shift)  # else float32 loses the details
                gram.addmm_(kernel.T, kernel)
                total += kernel.sum(0)
                advance(len(rows))
        # On the CPU, as MPS has no float64.
        system, shift, total = (x.cpu().double() for x in (gram, shift, total))
        system.diagonal().add_(1e-6 * system.diagonal().mean())
        system.addr_(shift, total + len(sample) * shift).addr_(total, shift)
        system.mul_(weight * len(clips) / len(sample)).add_(self._kernel(self.clips).cpu())
        system.diagonal().add_(_JITTER)
        identity = torch.eye(size, dtype=system.dtype)
        factor = torch.linalg.cholesky(system)
        return torch.linalg.solve_triangular(factor, identity, upper=False).float().to(clips.device)


def conjugate_gradients(
    multiply: Callable[[Tensor], Tensor], targets: Tensor, scale: Tensor | float, iterations: int
) -> Tensor:
    """Solve `multiply(x) = targets` column by column, with the diagonal preconditioner `scale`.

    The columns have different matrices, so factorising would cost a cube for each.
    """
    solution, residual = torch.zeros_like(targets), targets.clone()
    direction = residual * scale
    error = (residual * direction).sum(0)
    enough = _TOLERANCE**2 * error
    with progress("Solving the memory", iterations) as advance:
        for _ in range(iterations):
            if (error <= enough).all():
                break
            product = multiply(direction)
            step = error / (direction * product).sum(0).clamp_min(1e-30)
            solution.addcmul_(direction, step)
            residual.addcmul_(product, -step)
            preconditioned = residual * scale
            error, previous = (residual * preconditioned).sum(0), error
            direction = preconditioned.addcmul_(direction, error / previous.clamp_min(1e-30))
            advance(1)
    return solution
