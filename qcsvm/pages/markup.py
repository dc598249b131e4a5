"""A table with its caption and notes, written as plain text, Markdown, LaTeX or CSV.

Labels and file names come from users, so each format escapes them.
"""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from qcsvm.core.files import csv_bytes
from qcsvm.core.text import aligned

TableFormat = Literal["text", "markdown", "latex", "csv"]

CHOSEN = "*"
_TEXT_WIDTH = 100
# A LaTeX table cannot run over a page, so a longer one is cut into several.
_ROWS_PER_LATEX_TABLE = 36
# A LaTeX column wraps its text if that has more letters than this.
_LONGEST_UNWRAPPED = 26
# These need no package, and none of them depends on the font encoding.
_LATEX_OF_LETTER = {
    **{letter: f"\\{letter}" for letter in "#$%&_"},
    **{letter: f"{{{letter}}}" for letter in "[]*`'-"},
    **{letter: f"${letter}$" for letter in "<>|"},
    "{": r"$\{$",
    "}": r"$\}$",
    "\\": r"$\backslash$",
    "^": r"\^{}",
    "~": r"\~{}",
    '"': "''",
    "“": "``",
    "”": "''",
    "−": "$-$",
    "×": r"$\times$",
    "†": r"$\dagger$",
    "σ": r"$\sigma$",
    "λ": r"$\lambda$",
    "µ": r"$\mu$",
    "ß": r"\ss{}",
    **dict(
        zip(
            "æÆøØœŒłŁ",
            (f"\\{x}{{}}" for x in ["ae", "AE", "o", "O", "oe", "OE", "l", "L"]),
            strict=True,
        )
    ),
}
_LATEX_OF_ACCENT = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~u.\"rHvc",
        strict=True,
    )
)


@dataclass(frozen=True)
class Cell:
    """What a table shows in one place."""

    text: str = ""
    number: float | None = None  # CSV gives this, with all its digits, in place of the text.
    mark: str = ""  # The table's notes explain it. A cell that is marked as chosen is also bold.
    aside: str = ""  # This follows in brackets.

    @property
    def is_bold(self) -> bool:
        return self.mark == CHOSEN


@dataclass(frozen=True)
class PrintedTable:
    """A table whose first `left` columns hold words, and whose other columns hold numbers."""

    caption: str
    header: list[str]
    rows: list[list[Cell]]
    left: int
    notes: Sequence[str] = ()

    @classmethod
    def of_records(
        cls, caption: str, records: Sequence[dict[str, Cell]], left: Sequence[str], notes: list[str]
    ) -> "PrintedTable":
        """Make a table of rows that give their cells by column. Empty columns are left out.

        The columns named in `left` come first.
        """
        names = dict.fromkeys([*left, *(name for record in records for name in record)])
        header = [x for x in names if any(record.get(x, Cell()).text for record in records)]
        rows = [[record.get(name, Cell()) for name in header] for record in records]
        return cls(caption, header, rows, len(set(left) & set(header)), notes)

    def text_lines(self) -> Iterator[str]:
        """Yield the table for a terminal, with the numbers of a column above one another."""
        columns = []
        for number, (head, *cells) in enumerate(zip(self.header, *self.rows, strict=True)):
            marks = max(len(cell.mark) for cell in cells)
            asides = max(len(cell.aside) + 3 if cell.aside else 0 for cell in cells)
            texts = (
                _one_line(cell.text)
                + (cell.mark if number < self.left else cell.mark.ljust(marks))
                + (f"({cell.aside})" if cell.aside else "").rjust(asides)
                for cell in cells
            )
            columns.append([_one_line(head), *texts])
        yield from wrapped(self.caption)
        yield from aligned(list(zip(*columns, strict=True)), self.left)
        for note in self.notes:
            yield from wrapped(note)

    def markdown_lines(self) -> Iterator[str]:
        def shown(cell: Cell) -> str:
            text = _markdown(cell.text)
            text = f"**{text}**" if cell.is_bold else text
            return text + _markdown(cell.mark) + (f" ({cell.aside})" if cell.aside else "")

        rule = ["---" if place < self.left else "---:" for place in range(len(self.header))]
        lines = [map(_markdown, self.header), rule, *(map(shown, row) for row in self.rows)]
        yield from (_markdown(self.caption), "")
        yield from (f"| {' | '.join(cells)} |" for cells in lines)
        if self.notes:
            yield from ("", _markdown(" ".join(self.notes)))

    def latex_lines(self) -> Iterator[str]:
        """Yield `table` environments that need no package.

        One that is wider than the text is shrunk if graphicx is loaded, and else centred.
        """
        kinds = ""
        for number, column in enumerate(zip(*self.rows, strict=True)):
            is_long = max(len(cell.text) for cell in column) > _LONGEST_UNWRAPPED
            kinds += "r" if number >= self.left else "p{13em}" if is_long else "l"
        for start in range(0, len(self.rows), _ROWS_PER_LATEX_TABLE):
            words = ["Continued."] if start else [self.caption, *self.notes]
            yield r"\begin{table}[htbp]\centering"
            yield r"\sbox0{\small\setlength{\tabcolsep}{4pt}%"
            yield rf"\begin{{tabular}}{{{kinds}}}\hline"
            yield " & ".join(map(self._latex_head, range(len(self.header)))) + r" \\ \hline"
            for row in self.rows[start : start + _ROWS_PER_LATEX_TABLE]:
                yield " & ".join(map(_latex_cell, row)) + r" \\"
            yield r"\hline\end{tabular}}"
            yield r"\ifdim\wd0>\linewidth\ifdefined\resizebox"
            yield r"  \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
            yield r"\makebox[\linewidth]{\usebox0}"
            yield rf"\caption{{{_latex(' '.join(words))}}}"
            yield r"\end{table}"

    def _latex_head(self, column: int) -> str:
        """Return a column's heading, on several lines if it is long."""
        lines = textwrap.wrap(self.header[column], 12, break_long_words=False)
        stacked = r"\\".join(map(_latex, lines))
        side = "l" if column < self.left else "r"
        return (
            rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"
            if lines[1:]
            else stacked
        )

    def csv_lines(self) -> Iterator[str]:
        rows = ([x.text if x.number is None else x.number for x in row] for row in self.rows)
        yield csv_bytes(self.header, rows).decode().removesuffix("\n")


def written(tables: Sequence[PrintedTable], table_format: TableFormat) -> str:
    """Return tables as the text of one file, with an empty line between any two."""
    writers: dict[str, Callable[[PrintedTable], Iterator[str]]] = {
        "text": PrintedTable.text_lines,
        "markdown": PrintedTable.markdown_lines,
        "latex": PrintedTable.latex_lines,
        "csv": PrintedTable.csv_lines,
    }
    return "\n\n".join("\n".join(writers[table_format](table)) for table in tables) + "\n"


def wrapped(paragraph: str) -> list[str]:
    """Return a paragraph as lines for a terminal."""
    return textwrap.wrap(paragraph, _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)


def _one_line(text: str) -> str:
    """Return text with a space for each line break and control character."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _markdown(text: str) -> str:
    # An underscore within a word, as in squared_hinge, is no markup.
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    """Return text as ASCII that LaTeX prints as it is. An unknown letter is given by its code."""

    def escaped(letter: str) -> str:
        if letter in _LATEX_OF_LETTER or letter.isascii():
            return _LATEX_OF_LETTER.get(letter, letter)
        apart = unicodedata.normalize("NFD", letter)
        base, accent = apart[0], _LATEX_OF_ACCENT.get(apart[1:])
        if accent and base.isascii() and base.isalpha():
            return f"\\{accent}{{{base}}}"
        return f"(U+{ord(letter):04X})"

    letters = "".join(map(escaped, unicodedata.normalize("NFC", _one_line(text))))
    # The braces keep two hyphens from becoming a dash, and a lone one needs none.
    return re.sub(r"(?<!\{-\})\{-\}(?!\{-\})", "-", letters)


def _latex_cell(cell: Cell) -> str:
    text = _latex(cell.text)
    text = rf"\textbf{{{text}}}" if cell.is_bold else text
    # The mark takes no room, so that the numbers of a column stay above one another.
    mark = rf"\rlap{{\textsuperscript{{{_latex(cell.mark)}}}}}" if cell.mark else ""
    return text + mark + (f" ({cell.aside})" if cell.aside else "")
