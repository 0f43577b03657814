"""Writing a run's scores in the form that `score_file.py` reads."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import torch
from rich.filesize import decimal

from dhd.base.errors import DhdError
from dhd.base.files import replacing
from dhd.evaluate.scored_split import ScoredSplit
from dhd.heads.base import GRID_ELEMENTS, Factors
from dhd.metrics.true_rank import candidate_scores
from dhd.metrics.world import with_pairs


@torch.inference_mode()
def write_scores(path: Path, scored: ScoredSplit) -> None:
    """An open world's whole grid, or the scores of a closed world's candidates."""
    world, samples, split = scored.world, scored.samples, scored.split
    candidates, objects = world.candidates, world.shape[1]
    width = candidates.mask.numel() if world.is_open else candidates.count
    is_grid = width == candidates.mask.numel()
    condition, object = np.divmod(samples.pairs, objects)
    arrays = {
        "conditions": np.array(scored.vocabulary.conditions),
        "objects": np.array(scored.vocabulary.objects),
        "condition": condition,
        "object": object,
        "split": np.array([split]),
        "seen": world.seen.mask.cpu().numpy(),
        f"{'open' if world.is_open else 'closed'}_bias": np.array([scored.bias]),
    }
    if samples.missing:  # then the manifest alone does not say which rows these are
        arrays["rows"] = samples.rows
    if not is_grid:
        arrays["pairs"] = torch.stack([candidates.condition, candidates.object], 1).cpu().numpy()
    if world.unseen.prior is not None:
        arrays["prior"] = world.unseen.prior.cpu().numpy()
    shape = (len(samples), *(world.shape if is_grid else [candidates.count]))
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        needed, free = 4 * len(samples) * width, shutil.disk_usage(partial).free
        if needed > free:
            raise DhdError(
                f"The {split} scores would take {decimal(needed)}, and {decimal(free)} is free at "
                f"{path}. Save the closed world's, or the best pairs with --predictions."
            )
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
        with archive.open("scores.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
            size = max(1, GRID_ELEMENTS // width)
            for scores, _ in with_pairs(
                scored.batches(), torch.from_numpy(samples.pairs), "Saving"
            ):
                is_factored = isinstance(scores, Factors)
                parts = map(Factors, *(s.split(size) for s in scores)) if is_factored else [scores]
                for part in parts:
                    block = listed = candidate_scores(part, candidates).float()
                    if width > candidates.count:  # which feasibility has masked
                        block = listed.new_full((len(listed), width), -torch.inf)
                        block[:, candidates.pairs] = listed
                    member.write(block.cpu().numpy().tobytes())
