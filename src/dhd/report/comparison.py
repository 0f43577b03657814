"""The paired difference between two models, for `dhd compare`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError, did_you_mean, some
from dhd.base.progress import log
from dhd.evaluate.intervals import Groups, best_described, estimate, shared_samples
from dhd.evaluate.options import EvalOptions
from dhd.evaluate.scored_split import ScoredSplit
from dhd.metrics.bootstrap import FIGURES, Estimate
from dhd.report.entries import Entry, gather
from dhd.report.models import Opener
from dhd.runs.config import normalize_key
from dhd.sweep.results import value_text


def compare(names: tuple[str, str], open_model: Opener, options: EvalOptions) -> dict[str, Any]:
    """The first model's figures less the second's. A model with several seeds is their mean."""
    entries = [find_entry(name) for name in names]
    sides: list[list[ScoredSplit]] = [[], []]
    for entry, name, side in zip(entries, names, sides, strict=True):
        for path in entry.result.runs:
            try:
                with open_model(path) as model:
                    scored = model.score(options.split, options.world, options.top_k)
                    side.append(scored.without_model())
            except DhdError as fault:
                raise DhdError(f"{name} cannot be evaluated. {fault}") from fault
    places = shared_samples(sides[0][0], sides[1][0], names)
    if len(places[0]) < max(len(side[0].samples) for side in sides):
        log.warning(
            "%s and %s are compared on the %d samples that both have.", *names, len(places[0])
        )
    leader = int(best_described([side[0] for side in sides]) is sides[1][0])
    groups = Groups.of(sides[leader][0], options.group_by).among(places[leader])
    if caveat := groups.caveat():
        log.warning("%s", caveat)
    a, b = (
        Estimate.over_seeds([estimate(run, groups, options.protocol, own) for run in side])
        for side, own in zip(sides, places, strict=True)
    )
    is_seen = sides[0][0].outcomes.is_seen[places[0]]
    return {
        **{key: getattr(options, key) for key in ("split", "world", "protocol", "top_k")},
        "seen_samples": int(is_seen.sum()),
        "unseen_samples": int((~is_seen).sum()),
        **groups.to_json(),
        "a": {"name": entries[0].name, "runs": list(map(str, entries[0].result.runs))}
        | _figures(a),
        "b": {"name": entries[1].name, "runs": list(map(str, entries[1].result.runs))}
        | _figures(b),
        "difference": _figures(a - b),
        "within_noise": {name: (a - b).is_within_noise(name) for name in FIGURES},
    }


def find_entry(name: str) -> Entry:
    """A run, a file of scores, a setting's folder, or `SWEEP[:ROW]`. Val picks among rows."""
    place, row = Path(name), ""
    if not place.exists():  # a path, and a row with a user's head, may have colons of their own
        cuts = [i for i, sign in enumerate(name) if sign == ":" and Path(name[:i]).is_dir() and i]
        place, row = (Path(name[: cuts[-1]]), name[cuts[-1] + 1 :]) if cuts else (place, "")
    studies, _ = gather([place])
    if studies[1:]:
        raise DhdError(f"{place} holds runs on {len(studies)} data sets. Name one of them.")
    ranked = studies[0].ranked()
    wanted = set(map(_as_stored, row.lower().replace(",", " ").split()))
    fitting = [entry for entry in ranked if wanted <= entry.words]
    if not fitting:
        known = [f"{e.result.trial.head} {e.result.label}".strip() for e in ranked]
        raise DhdError(
            f"{place} has no row {row!r}.{did_you_mean(row, known)} Give a head and any of its "
            f"settings, as in: {some(known)}."
        )
    if fitting[1:]:
        if fitting[0].result.val_score is None:
            raise DhdError(f"{name} has {len(fitting)} rows, and no val split to choose. Name one.")
        log.info("Of %s, validation chooses %s.", name, fitting[0].name)
    return fitting[0]


def _as_stored(word: str) -> str:
    """`lr=3e-3` is `learning_rate=0.003`."""
    key, sign, value = word.partition("=")
    with suppress(ValueError):
        value = value_text(float(value))
    return f"{normalize_key(key)}={value}" if sign else word


def _figures(found: Estimate) -> dict[str, Any]:
    return {name: found.value(name) for name in FIGURES} | {"ci": found.intervals()}
