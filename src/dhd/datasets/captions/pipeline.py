"""`dhd data label`: write a labelled manifest, a review file and the spelling corrections."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dhd.base.errors import DhdError, some
from dhd.base.files import refuse_overwrite
from dhd.base.locks import file_version
from dhd.base.progress import log
from dhd.datasets.captions.agreement import CaptionLabels, label_captions
from dhd.datasets.captions.answers import Answers
from dhd.datasets.captions.assist import current_proposals
from dhd.datasets.captions.labels import MODEL_LABELLED
from dhd.datasets.captions.review import (
    caption_key,
    decisions_in,
    is_edited,
    read_review,
    write_review,
)
from dhd.datasets.captions.sentences import MAX_CHARACTERS
from dhd.datasets.previous import keeping_previous
from dhd.manifest.lists import read_words
from dhd.manifest.read_write import (
    CAPTION_NAMES,
    pair_lists_named,
    read_manifest_table,
    rewrite_manifest,
    rows_of,
)
from dhd.manifest.table import Table, write_table

if TYPE_CHECKING:
    from dhd.datasets.captions.chat import Chat

STATUS = "label_status"


def label_manifest(
    manifest: Path,
    output: Path,
    *,
    review: Path | None = None,
    second: str = "rules",
    keep_words: Path | None = None,
    assist: str | None = None,
    assist_url: str | None = None,
) -> dict[str, Any]:
    """Returns a summary. Every file is read and checked before any caption is parsed."""
    chat = None if assist is None and assist_url is None else _chat(assist or "", assist_url)
    own_file = output.with_name(f"{output.stem}.review.csv")
    versions = {path: path.is_file() and file_version(path) for path in (own_file, output)}
    table = read_manifest_table(manifest, needs="text")
    rows = rows_of(table, replacing=("split",))
    column = _caption_column(table)
    texts = table.column(column)
    for index, text in enumerate(texts):
        if len(text) > MAX_CHARACTERS:
            raise table.error(
                index, f"the text has over {MAX_CHARACTERS:,} characters. Cut it to one caption."
            )
    if not any(texts):
        raise DhdError(f"The column {column!r} of {manifest} is empty. Give each row a caption.")
    keys = {text: caption_key(text) for text in dict.fromkeys(texts) if text}
    spelling_file = output.with_name(f"{output.stem}.spelling.csv")
    answers_file = output.with_name(f"{output.stem}.answers.jsonl")
    # The manifest may be labelled in place, and the output's own review file is only added to.
    others = [keep_words, *pair_lists_named(table)]
    refuse_overwrite([output, spelling_file], [review, *others])
    refuse_overwrite([own_file, spelling_file], [manifest, *others])
    refuse_overwrite([answers_file] if chat else [], [manifest, review, *others])
    own = read_review(own_file) if own_file.is_file() and own_file.stat().st_size else None
    edited = own if own and is_edited(own) else None
    fed = [read_review(review)] if review else []
    decisions: dict[str, tuple[str, str]] = {}
    for source in ([edited] if edited else []) + fed:
        decisions |= _checked_decisions(source, set(keys.values()))
    if not review and (workbook := own_file.with_suffix(".xlsx")).exists():
        log.warning("%s is applied only when --review names it.", workbook)
    if chat and edited and not edited.find("suggestion"):
        raise DhdError(
            f"{own_file} has no column 'suggestion', so a model's labels would read as yours. "
            "Give that file another name, and pass it to --review."
        )
    answers = Answers(chat, answers_file) if chat else None

    keep = {word for line in read_words(keep_words) for word in line.split()} if keep_words else ()
    results = label_captions(list(keys), second=second, keep_words=keep)
    old_statuses = [status.lower() for status in table.column_or_blank(STATUS)]
    unreviewed = {text for text, old in zip(texts, old_statuses, strict=True) if old != "reviewed"}
    reviews = [*fed, own] if own else fed
    proposals, dropped = current_proposals(results, unreviewed, reviews, answers, keep)
    outcomes = {
        text: (*decisions[keys[text]], "reviewed")
        if keys[text] in decisions
        else (*proposals[keys[text]].label, MODEL_LABELLED)
        if keys[text] in proposals
        else (*result.label, "agreed" if result.agreed else "disputed")
        for text, result in results.items()
    }
    labelled = [
        _merged(old, outcomes.get(text))
        for text, *old in zip(texts, rows.condition, rows.object, old_statuses, strict=True)
    ]
    conditions, objects, statuses = map(list, zip(*labelled, strict=True))
    if any(rows.condition) and not table.find(STATUS):
        log.warning("The labels in %s are replaced by those of its captions.", manifest)
    if table.find("split") and (conditions, objects) != (rows.condition, rows.object):
        log.warning("The split predates these labels. `dhd data stats` shows if it still holds.")

    samples = Counter(texts)
    unsure = (t for t, s in zip(texts, statuses, strict=True) if s in ("disputed", MODEL_LABELLED))
    listed = {text: (results[text], count) for text, count in Counter(unsure).items()}
    corrections = _corrections(results, samples)
    # A model can take hours, in which someone may well go on reviewing.
    for path, version in versions.items():
        if path.is_file() and file_version(path) != version:
            raise DhdError(f"{path} was changed meanwhile, and is left as it is. Run this again.")
    changes = {"condition": conditions, "object": objects, STATUS: statuses}
    with keeping_previous(output):
        rewrite_manifest(table, output, changes)
    write_review(own_file, listed, proposals, edited)
    write_table(spelling_file, ("word", "correction", "samples", "example"), corrections)
    summary = {
        "manifest": str(output),
        "samples": len(texts),
        **{status: statuses.count(status) for status in ("agreed", "disputed", "reviewed")},
        "model_labelled": statuses.count(MODEL_LABELLED),
        "unlabelled": objects.count(""),
        "corrections": {word: correction for word, correction, *_ in corrections},
        "review_file": str(own_file),
        "spelling_file": str(spelling_file),
    }
    if answers:
        summary["assist"] = {"asked": answers.asked, "cached": answers.cached, "dropped": dropped}
    return summary


def _chat(model: str, address: str | None) -> "Chat":
    from dhd.datasets.captions.chat import Chat  # its client is slow to import

    if not model.strip() or "://" in model or address is None:
        raise DhdError(
            "Give the model's name to --assist, and its server's address to --assist-url. For a "
            "local model, `transformers serve MODEL` listens at http://localhost:8000/v1."
        )
    return Chat(model.strip(), address)


def _caption_column(table: Table) -> str:
    found = [name for name in map(table.find, CAPTION_NAMES) if name]
    if len(found) > 1 and not table.find("text"):
        raise DhdError(
            f"{table.source} has the columns {some(found)}, and each could hold the captions. "
            "Rename the right one to 'text'."
        )
    return found[0]


def _merged(old: Sequence[str], new: Sequence[str] | None) -> Sequence[str]:
    """A row's condition, object and status. Only a newer decision replaces a person's."""
    if old[2] == "reviewed" and not (new and new[2] == "reviewed"):
        return old
    return new or (*old[:2], "")


def _checked_decisions(review: Table, captions: set[str]) -> dict[str, tuple[str, str]]:
    decided = decisions_in(review)
    unknown = [index for key, (_, index) in decided.items() if key not in captions]
    if unknown:
        raise review.error(
            unknown[0],
            f"the manifest has no caption {review.column('text')[unknown[0]][:80]!r} "
            f"({len(unknown):,} such rows). Put the text back as it was, or delete the row.",
        )
    if not decided:
        log.info("No row of %s is changed or ticked in the column 'ok'.", review.source)
    return {key: label for key, (label, _) in decided.items()}


def _corrections(
    results: dict[str, CaptionLabels], samples: Counter[str]
) -> list[tuple[str, str, int, str]]:
    texts_with = defaultdict(list)
    for text, result in results.items():
        for correction in result.corrections:
            texts_with[correction].append(text)
    rows = [(*fix, sum(samples[t] for t in texts), texts[0]) for fix, texts in texts_with.items()]
    return sorted(rows, key=lambda row: -row[2])
