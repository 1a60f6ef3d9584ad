"""Tables as CSV, Markdown and LaTeX, in which a name is always text: never a formula, a number or markup."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

# What a spreadsheet would compute, or read as a number, a date or a truth value.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_TEXT = re.compile(rf"\s*[=+\-@].*|[\t\r'].*|(?=.*\d)([\d\s.,:/%$()e+-]|{_MONTH})+|true|false", re.I | re.S)
_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*-`"},  # they would join a line break, or each other
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class Column(NamedTuple):
    group: str  # a heading shared with its neighbours, or ""
    heading: str
    cells: Sequence[str]
    best: str | None = None  # cells that equal it are bold


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Text that a spreadsheet would take for something else gets a leading apostrophe."""
    content = io.StringIO()
    csv.writer(content).writerows(
        [f"'{cell}" if isinstance(cell, str) and _NOT_TEXT.fullmatch(cell) else cell for cell in row]
        for row in (headings, *rows)
    )
    return content.getvalue().encode("utf-8-sig", errors="replace")  # without the mark, Excel garbles accents


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@!:])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _rows(columns: Sequence[Column], escape: Callable[[str], str], bold: str) -> Iterable[tuple[str, ...]]:
    cells = ([bold % escape(cell) if cell == one.best else escape(cell) for cell in one.cells] for one in columns)
    return zip(*cells, strict=True)


def as_markdown(columns: Sequence[Column], notes: Sequence[str]) -> str:
    headings = [_markdown(f"{one.group}, {one.heading}" if one.group else one.heading) for one in columns]
    rows = [headings, ["---", *["---:"] * (len(columns) - 1)], *_rows(columns, _markdown, "**%s**")]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(f"\n{note}\n" for note in notes)


def as_latex(columns: Sequence[Column], notes: Sequence[str]) -> str:
    """A tabular for the booktabs package."""
    groups = [(group, len(list(members))) for group, members in groupby(one.group for one in columns)]
    rows = [
        [rf"\multicolumn{{{count}}}{{c}}{{{_latex(group)}}}" for group, count in groups],
        [_latex(one.heading) for one in columns],
        *_rows(columns, _latex, r"\textbf{%s}"),
    ]
    lines = [rf"{' & '.join(row)} \\" for row in rows]
    return "\n".join(
        [
            *(f"% {note}" for note in notes),
            rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
            *(r"\toprule", *lines[:2], r"\midrule", *lines[2:], r"\bottomrule"),
            "\\end{tabular}\n",
        ]
    )
