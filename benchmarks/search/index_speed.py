"""Building an index, against a search that scores every clip.

python -m benchmarks.search.index_speed CACHE RUN [--device cuda]
"""

import time
from functools import partial

from benchmarks.shared.runs import synthetic_parser, timed, trained_run
from dhd.search.index.lookup import has_faiss


def report_faiss(device):
    """Makes the trial that a process's first build would, so that its time is seen apart."""
    if not has_faiss() or device.type != "cuda":
        return
    from dhd.search.index.faiss_index import _usable_gpu

    started = time.perf_counter()
    verdict = "does not work" if _usable_gpu(device) is None else "works"
    print(f"FAISS on the GPU {verdict}; the trial took {time.perf_counter() - started:.1f} s")


def main():
    parser = synthetic_parser(__doc__)
    arguments = parser.parse_args()
    run = trained_run(arguments)
    report_faiss(run.device)
    condition, object = run.vocabulary.conditions[0], run.vocabulary.objects[0]
    search = partial(run.search, condition=condition, object=object)
    scan = timed(lambda _: search(exact=True), [None])[1] / 1000
    started = time.perf_counter()
    summary = run.index(rebuild=True)
    built = time.perf_counter() - started
    print(
        f"{run.head_name} on {run.device}, {summary.clips:,} clips: {summary.kind} index of "
        f"{summary.size_bytes / 1e6:.1f} MB in {built:.1f} s, {summary.clips / built:,.0f} clips/s"
    )
    print(f"A search that scores every clip: {scan:.2f} s. The build costs {built / scan:.1f} x it")


if __name__ == "__main__":
    main()
