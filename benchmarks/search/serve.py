"""`dhd serve`: what HTTP adds to a search, twenty clients at once, memory, and saving labels.

    python -m benchmarks.search.serve CACHE RUN [--head linear --steps 100]

The server is a process of its own, and the library's answers come from this one.
"""

import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil

from benchmarks.shared.runs import synthetic_parser, timed, trained_run
from dhd.manifest.read_write import write_manifest

CLIENTS, FEW_ROWS = 20, 1000


@contextmanager
def server(run, labels, *flags):
    """Yields its process, and a function that sends a request over a new connection."""
    command = [sys.executable, "-m", "dhd", "serve", run.path, "--port", 0, "--labels", labels]
    command += ["--device", run.device, *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = urlsplit(process.stdout.readline().removeprefix("Open "))
            address, token = printed.netloc, printed.query.removeprefix("token=")
            headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
            if not address:
                raise SystemExit("The server did not start.")

            def ask(path, body=None):
                with closing(HTTPConnection(address)) as connection:
                    method, content = ("POST", json.dumps(body)) if body else ("GET", None)
                    connection.request(method, path, content, headers)
                    response = connection.getresponse()
                    if response.status != 200:
                        raise SystemExit(f"{path}: {response.status} {response.read()}")
                    is_json = response.getheader("Content-Type") == "application/json"
                    return json.load(response) if is_json else response.read()

            yield psutil.Process(process.pid), ask
        finally:
            process.terminate()


def draw_queries(cache, rng, count):
    """By kind, arguments of `Run.search`."""
    rows = cache.rows
    drawn = rng.integers(len(rows), size=count).tolist()
    return {
        "a phrase": [{"text": f"{rows.condition[i]} the {rows.object[i]}"} for i in drawn],
        "a pair, filtered": [
            {"condition": rows.condition[i], "object": rows.object[i], "where": {"split": "test"}}
            for i in drawn
        ],
        "like a row": [{"like": i} for i in drawn],
    }


def address_of(query, route="/api/search"):
    parameters = {"like-row" if name == "like" else name: value for name, value in query.items()}
    parameters["where"] = [f"{column}={value}" for column, value in query.get("where", {}).items()]
    return f"{route}?{urlencode(parameters, doseq=True)}"


def report_overhead(run, ask, groups):
    """Each query goes both ways in turn, so that a busy machine slows both alike."""
    ways = {
        "library": lambda query: run.search(**query),
        "HTTP": lambda query: ask(address_of(query)),
    }
    for name, queries in groups.items():
        times = {way: [] for way in ways}
        for number, query in enumerate([queries[0], *queries]):  # the first warms both up
            for way in sorted(ways, reverse=number % 2):
                times[way].append(timed(ways[way], [query], warm=False)[1])
        library, http = (np.array(times[way][1:]) for way in ways)
        print(
            f"{name:17} library {np.median(library):5.1f} ms, HTTP {np.median(http):5.1f} ms; "
            f"the difference: median {np.median(http - library):.1f} ms, "
            f"p95 {np.percentile(http - library, 95):.1f} ms"
        )


def report_clients(run, ask, queries):
    wanted = [[asdict(hit) for hit in run.search(**query)] for query in queries]
    with ThreadPoolExecutor(CLIENTS) as pool:
        found = list(pool.map(ask, map(address_of, queries)))
    right = sum(a == b for a, b in zip(found, wanted, strict=True))
    print(f"{CLIENTS} clients at once: {right} of {len(queries)} replies equal the library's")
    return right == len(queries)


def report_memory(process, ask, cache, rng, count):
    """Searches, predictions and the page's results, of rows drawn anew, from twenty clients."""
    groups = draw_queries(cache, rng, -(-count // 5))
    paths = [address_of(query) for queries in groups.values() for query in queries]
    paths += [f"/api/predict?row={query['like']}" for query in groups["like a row"]]
    paths += [address_of(query, "/page/results") for query in groups["a phrase"]]
    sizes = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        for part in np.array_split(rng.permutation(paths)[:count], 10):
            list(pool.map(ask, part.tolist()))
            sizes.append(process.memory_info().rss / 1e6)
    print(f"Resident MB after each tenth of {count:,} requests:", *map(round, sizes))


def report_saving(ask, cache, file):
    """Corrections in a file of the cache's first rows, and then in one of all of them."""
    rows, medians = cache.rows, []
    names = ("path", "start", "end", "condition", "object", "split")

    def correct(row):
        ((old, *_),) = ask("/page/labels/of", {"spans": [{"row": row}]})
        word = next(word for word in rows.object[row:] if word != old["object"])
        edit = {name: old[name] for name in ("row", "id", "version", "condition")}
        ask("/page/labels", {"edits": [edit | {"object": word}]})
        ask("/page/state")  # as the page does

    for count in (FEW_ROWS, len(rows)):
        file.with_name(f"{file.name}.history").unlink(missing_ok=True)
        write_manifest(file, {name: list(getattr(rows, name)[:count]) for name in names})
        first = timed(correct, [0], warm=False)[1]
        _, median, p95 = timed(correct, range(1, 101), warm=False)
        medians.append(median)
        print(
            f"Saving a label among {count:,}: median {median:.1f} ms, p95 {p95:.1f} ms; "
            f"{first:,.0f} ms for the first, which reads the file and adds two columns"
        )
    print(f"The larger file takes {medians[1] / medians[0]:.2f} times as long")


def main():
    parser = synthetic_parser(__doc__)
    parser.add_argument("--queries", type=int, default=200, help="of each kind")
    parser.add_argument("--requests", type=int, default=10_000, help="to watch memory over")
    arguments = parser.parse_args()
    run, rng = trained_run(arguments), np.random.default_rng(0)
    logging.getLogger("dhd").setLevel(logging.ERROR)
    cache, summary = run.open_cache(), run.index()
    print(f"{run.head_name} on {run.device}, {summary.clips:,} clips, {summary.kind} index")
    groups = draw_queries(cache, rng, arguments.queries)
    with TemporaryDirectory() as folder, server(run, Path(folder, "labels.csv")) as (process, ask):
        report_overhead(run, ask, groups)
        are_right = report_clients(run, ask, [q for queries in groups.values() for q in queries])
        report_memory(process, ask, cache, rng, arguments.requests)
        report_saving(ask, cache, Path(folder, "labels.csv"))
    sys.exit(not are_right)


if __name__ == "__main__":
    main()
