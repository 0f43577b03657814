"""What requests may hold. The descriptions become the API's docs."""

import re
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from dhd.manifest.times import parse_seconds
from dhd.search.request import SearchRequest, parse_filter
from dhd.search.words.checks import MAX_CHARACTERS

ModelName = Literal["given", "retrained"]

MOST_HITS = 1000
MOST_ROWS = 1000
_PATH = re.compile(r"(~|\.\.?)?/.*\.\w+|\S*/\S*\.[A-Za-z]\w*")  # and not "1/2 cup, 0.5 l"


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return parse_seconds(value.strip())
    except ValueError as error:
        raise ValueError(f"{value[:60]!r} {error}") from None


def _no_path(text: str) -> str:
    """The library's hint for a file in place of words would tell a client which files exist."""
    if _PATH.fullmatch(text):
        raise ValueError("give words, not the path of a file")
    return text


Seconds = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=1e9)]
Word = Annotated[str, Field(max_length=MAX_CHARACTERS)]
Sought = Annotated[Word, AfterValidator(_no_path)]
Row = Annotated[int, Field(ge=0, lt=2**53)]
Where = Annotated[
    list[Annotated[str, Field(max_length=4096)]],
    Field(max_length=100, description="COLUMN=VALUE, such as split=test."),
]
Length = Annotated[
    float | None, Field(description="In a timeline, how many seconds a moment typically lasts.")
]
Model = Annotated[
    ModelName | None,
    Field(description="'given', or 'retrained' on the page's labels. By default the newer."),
]


class Strict(BaseModel):
    """A misspelt name is refused, where ignoring it would give a wrong answer."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Search(Strict):
    """The flags of `dhd search`."""

    model: Model = None
    with_marks: bool = Field(
        False, alias="marks", description="Learn from the query's saved marks, and leave them out."
    )

    def request(self) -> SearchRequest:
        """Without the marks, which `Workspace.request` adds."""
        options = self.model_dump(include={field.name for field in fields(SearchRequest)})
        options["where"] = parse_filter(options["where"])
        return SearchRequest(**options)


_TYPES: dict[str, Any] = {
    "WORD": Sought | None,
    "ROW": Row | None,
    "TIME": Seconds | None,
    "SECONDS": float | None,
    "P": float,
    "COUNT": Annotated[int, Field(ge=1, le=MOST_HITS)],
    "COLUMN=VALUE": Where,
    "FLAG": bool,
}


def _parameters() -> Iterator[tuple[str, Any]]:
    """The request's fields, except those that would let a client name a file."""
    for field in fields(SearchRequest):
        if (kind := field.metadata["kind"]) != "FILE":
            type_, alias = _TYPES[kind], field.name.replace("_", "-")
            if field.metadata["repeats"]:
                type_ = Annotated[list[type_], Field(max_length=100)]  # type: ignore[valid-type]
            default = [] if field.metadata["repeats"] or type_ is Where else field.default
            yield (
                field.name,
                (type_, Field(default, alias=alias, description=field.metadata["help"])),
            )


if TYPE_CHECKING:
    SearchQuery = _Search
else:
    SearchQuery = create_model("SearchQuery", __base__=_Search, **dict(_parameters()))


class PredictQuery(Strict):
    """The flags of `dhd predict`."""

    row: list[Row] = Field([], max_length=MOST_ROWS, description="A cached row, from 0.")
    where: Where = []
    top: int = Field(5, ge=1, le=MOST_HITS, description="How many pairs for each clip.")
    condition: Sought | None = Field(None, description="Fix the condition, and predict the object.")
    object: Sought | None = Field(None, description="Fix the object, and predict the condition.")
    add_condition: list[Sought] = Field(
        [], alias="add-condition", max_length=1000, description="A word that training never saw."
    )
    add_object: list[Sought] = Field(
        [], alias="add-object", max_length=1000, description="The same for an object."
    )
    feasibility: Literal["compcos"] | None = Field(None, description="Mask implausible pairs.")
    exact: bool = Field(False, description="Score every pair, however many words are added.")
    timeline: bool = Field(False, description="List what happens when in a timeline's videos.")
    min_score: float | None = Field(
        None,
        alias="min-score",
        allow_inf_nan=True,
        description="With timeline, keep the spans that score this much.",
    )
    length: Length = None
    model: Model = None


class PageQuery(SearchQuery):
    """A search or, with nothing to look for, a page of the footage."""

    with_marks: bool = Field(True, alias="marks")
    skip: Row = 0
    marked: Literal["right", "wrong"] | None = None
    """List the query's marks in place of its hits."""
    picture: list[Word] = Field([], max_length=100)
    not_picture: list[Word] = Field([], alias="not-picture", max_length=100)


class Span(Strict):
    """A row's clip or, in a timeline, any part of its video."""

    row: Row
    key: Word | None = None
    start: Seconds | None = None
    end: Seconds | None = None


class Mark(Span):
    """A hit's row, start and end, and whether it is right. Null takes its mark back."""

    relevant: bool | None


class NewMarks(Strict):
    """Marks to save together."""

    marks: list[Mark] = Field(min_length=1, max_length=MOST_ROWS)


class ShownHit(Span):
    """A hit as the page has it."""

    score: float | None = None
    probability: float | None = None


class Download(Strict):
    """Some hits, or those that are marked right, or all that are probably right."""

    hits: list[ShownHit] | Literal["right", "probable"]
    form: Literal["table", "clips"]


class Edit(Span):
    """A span's label. It replaces the one with `id`, if that still has this `version`."""

    condition: Word
    object: Word
    id: Word = ""
    version: Word = ""


class Edits(Strict):
    """Labels to save together."""

    edits: list[Edit] = Field(min_length=1, max_length=MOST_ROWS)


class Removal(Strict):
    """A label as the page shows it."""

    id: Word = Field(min_length=1)
    version: Word


class Removals(Strict):
    """Labels to remove together."""

    labels: list[Removal] = Field(min_length=1, max_length=MOST_ROWS)


class Undo(Strict):
    """A save to take back."""

    name: Word


class LostLabels(Strict):
    """Labels that the file has lost."""

    ids: list[Word]


class Spans(Strict):
    """Hits whose labels are asked for."""

    spans: list[Span] = Field(max_length=MOST_HITS)
