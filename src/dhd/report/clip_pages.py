"""The HTML pages of `dhd predict` and `dhd search`."""

from collections.abc import Sequence
from pathlib import Path

from dhd.api.run import Run
from dhd.base.errors import DhdError
from dhd.base.files import refuse_overwrite, write_text
from dhd.base.progress import log, progress
from dhd.cache.reader import FeatureCache
from dhd.media.thumbnails import Strip, frame_strip
from dhd.predict.results import PREDICTION_HEADER, Explanation, Prediction, prediction_cells
from dhd.report.outputs import check_not_input
from dhd.report.overlays import overlays
from dhd.report.templates import render
from dhd.runs.trained import TrainedRun
from dhd.search.request import Input, SearchRequest
from dhd.search.results import Hit, Place, score_text, time_span

MOST_CLIPS = 500


def write_hits(
    path: Path,
    run: TrainedRun | Path,
    cache: FeatureCache,
    request: SearchRequest,
    hits: Sequence[Hit],
) -> None:
    """`run` is the run that ranked the hits, or the cache that was searched without one."""
    places = [Place(hit.path, hit.start, hit.end, hit.row) for hit in hits]
    leads = [f"{rank}. Score {score_text(hit.score)}" for rank, hit in enumerate(hits, 1)]
    where = request.where or {}
    filters = [f"{column} is {' or '.join(values)}" for column, values in where.items()]
    note = f" Only rows whose {' and '.join(filters)}." if filters else ""
    title = f"Search: {request.describe()}"
    _write(path, title, run, [cache], note, places, leads, [()] * len(hits))


def write_predictions(
    path: Path,
    run: Run,
    caches: Sequence[str | Path | None],
    places: Sequence[Place],
    answers: Sequence[Sequence[Prediction]],
    explanations: Sequence[Sequence[Explanation]] = (),
) -> None:
    """`caches` are those that the places' rows are of. None is the run's own."""
    opened = list(map(run.open_footage, caches))
    leads = [f"{best.condition} {best.object}" for best, *_ in answers]
    _write(path, "Predictions", run, opened, "", places, leads, answers, explanations)


def explain_places(
    run: Run,
    places: Sequence[Place],
    answers: Sequence[Sequence[Prediction]],
    cache: Path | None,
    *,
    are_spans: bool,
) -> list[list[Explanation]]:
    """For each place its best pair, and then its true one if a cached row has another."""
    explained = []
    with progress("Explaining", len(places)) as advance:
        for place, (best, *_) in zip(places, answers, strict=False):
            clip: Input = (place.path, place.start, place.end)
            pairs = [(best.condition, best.object)]
            if place.row is not None and not are_spans:
                clip, rows = place.row, run.open_footage(cache).rows
                pairs.append((rows.condition[place.row], rows.object[place.row]))
            explained.append(
                [
                    run.explain(clip, condition=condition, object=object, cache=cache)
                    for condition, object in dict.fromkeys(pairs)
                    if condition and object
                ]
            )
            advance(1)
    if explained and run.identity.frames == 1 and explained[0][0].regions is None:
        log.warning(
            "There is nothing to map: each clip has one time step and no grid. "
            "Make a cache with `dhd extract --grid 4`."
        )
    return explained


def _media_fault(caches: Sequence[FeatureCache], place: Place) -> str:
    """Why a cached place's file cannot show it, if it cannot."""
    try:
        for cache in caches:
            if (row := place.row) is not None and cache.rows.path[row : row + 1] == [place.path]:
                cache.check_media(row)
    except DhdError as error:
        return str(error)
    return ""


def _write(
    path: Path,
    title: str,
    run: TrainedRun | Path,
    caches: Sequence[FeatureCache],
    note: str,
    places: Sequence[Place],
    leads: Sequence[str],
    answers: Sequence[Sequence[Prediction]],
    explanations: Sequence[Sequence[Explanation]] = (),
) -> None:
    check_not_input(path)
    refuse_overwrite([path], [Path(place.path) for place in places])
    if len(places) > MOST_CLIPS:
        note += f" The first {MOST_CLIPS} of {len(places):,} clips are shown."
        log.warning("The page shows the first %s of %s clips.", MOST_CLIPS, f"{len(places):,}")
    cards: list[tuple[object, ...]] = []
    with progress("Reading frames", min(len(places), MOST_CLIPS)) as advance:
        for place, lead, answer in zip(places[:MOST_CLIPS], leads, answers, strict=False):
            clip, maps = (place.path, place.start, place.end), []
            fault = _media_fault(caches, place)
            strip = Strip(Path(place.path).name, fault=fault) if fault else frame_strip(*clip)
            is_replaced = fault and Path(place.path).exists()
            if explanations and isinstance(run, TrainedRun) and not is_replaced:
                maps = overlays(*clip, run.identity, explanations[len(cards)])
            cards.append((place, strip, lead, answer, maps))
            advance(1)
    page = render(
        "clips.html",
        title=title,
        origin=f"Cache {run}" if isinstance(run, Path) else f"Run {run.path}, head {run.head_name}",
        note=note,
        cards=cards,
        is_explained=bool(explanations),
        header=PREDICTION_HEADER,
        prediction_cells=prediction_cells,
        time_span=time_span,
    )
    write_text(path, page)
    log.info("Wrote %s.", path)
