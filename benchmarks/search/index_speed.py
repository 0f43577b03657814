"""Building an index, against a search that scores every clip.

python -m benchmarks.search.index_speed CACHE RUN [--device cuda] [--release SRC]
"""

import os
import subprocess
import sys
import time
from functools import partial

from benchmarks.shared.runs import recall, synthetic_parser, timed, trained_run
from dhd.retrieve.index.vector_store import has_faiss

BUILD = """
import sys, time, dhd, faiss
run = dhd.Run.load(sys.argv[1], device=sys.argv[2])
started = time.perf_counter()
run.index(rebuild=True)
print(time.perf_counter() - started)
"""


def report_faiss(device):
    """Makes the trial that a process's first build would, so that its time is seen apart."""
    if not has_faiss() or device.type != "cuda":
        return
    from dhd.retrieve.index.faiss_index import _usable_gpu

    started = time.perf_counter()
    verdict = "does not work" if _usable_gpu(device) is None else "works"
    print(f"FAISS on the GPU {verdict}; the trial took {time.perf_counter() - started:.1f} s")


def sample_hits(run):
    pairs = zip(run.vocabulary.conditions[:30], run.vocabulary.objects, strict=False)
    queries = [{"condition": c, "object": o} for c, o in pairs] + [
        {"like": row} for row in range(30)
    ]
    return [[hit.row for hit in run.search(**query)] for query in queries]


def main():
    parser = synthetic_parser(__doc__)
    parser.add_argument("--release", metavar="SRC", help="also time another version's build")
    arguments = parser.parse_args()
    run = trained_run(arguments)
    if arguments.release:
        command = [sys.executable, "-c", BUILD, arguments.run, arguments.device]
        environment = os.environ | {"PYTHONPATH": arguments.release}
        before = float(subprocess.check_output(command, env=environment))
        hits_before = sample_hits(run)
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
    if arguments.release:
        print(f"The other version's build: {before:.1f} s, {before / built:.2f} x as long")
        print(
            f"Share of its hits that this index gives: {recall(sample_hits(run), hits_before):.3f}"
        )


if __name__ == "__main__":
    main()
