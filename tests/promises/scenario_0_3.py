"""What release 0.3 stores beyond the others: a detector, removals, the page's labels and marks."""

from pathlib import Path

from promises import scenario
from promises.scenario import QUICK
from support.server import serving

_EXTRACT = (
    "extract relabelled.csv -o takes --timeline --fps 2 --encoder local-dir:clip --frames 2 "
    "--workers 1 --device cpu"
)
LABELS, MARKS = Path("page.csv"), Path("page-marks.csv")
QUERY = "/api/marks?text=opening+the+jar"


def prepare(cli):
    """What no command can repeat."""
    scenario.ask(cli, _EXTRACT)
    scenario.ask(cli, "cache import images.csv images.npy -o imported --text-encoder ./sentences")
    scenario.ask(
        cli, f"train imported -o runs/linear-images --head linear --manifest images.csv {QUICK}"
    )
    scenario.ask(cli, "cache remove imported --where id=clip0")
    with serving("takes", labels=LABELS) as client:
        client.label(0, "lift jar", 0.5, 2)
        verdicts = (0, True), (9, False)
        marks = [{"row": 0, "start": t, "end": t + 1, "relevant": right} for t, right in verdicts]
        client.json(QUERY, {"marks": marks})


COMMANDS = [
    _EXTRACT,
    f"train takes -o runs/linear-takes --head linear --marks {MARKS} {QUICK}",
]
INTERRUPTED = []
CACHES = ("takes",)
QUESTIONS = {
    "takes": ["cache info takes", "cache verify takes"],
    "runs/linear-takes": [
        "eval runs/linear-takes --timeline --device cpu",
        "search runs/linear-takes --condition open --object jar --top 2 --length 1 --device cpu",
    ],
    "runs/linear-images": ["eval runs/linear-images --device cpu"],
}
