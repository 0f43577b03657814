"""The code that the README and the pages of docs/ show."""

from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")),
]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def blocks(page, *languages):
    """(language, code) of each block. An indented block's language is ""."""
    return [
        (token.info, token.content)
        for token in tokens(page)
        if token.type in ("fence", "code_block") and token.info in languages
    ]


def spans(page):
    """What stands between backticks in the running text and the tables."""
    return [span for token in tokens(page) for span in _spans(token)]


def table_rows(page, heading=None):
    """Each row of the page's tables, or those of one section, as each cell's spans."""
    rows, section = [], None
    for token, following in pairwise(tokens(page)):
        if token.type == "heading_open":
            section = following.content
        elif token.type == "tr_open":
            rows.append((section, []))
        elif token.type == "td_open":
            rows[-1][1].append(_spans(following))
    return [cells for section, cells in rows if cells and heading in (None, section)]


def _spans(token):
    return [child.content for child in token.children or () if child.type == "code_inline"]
