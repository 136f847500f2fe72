"""A report as Markdown, CSV or LaTeX. Each escapes the names of runs, so that they stay plain text."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from pfp.core.errors import printable
from pfp.reporting.seeds import CAPTION, HEADER, TASK_HEADER, Row, task_lines

_MARKDOWN_SYMBOL = re.compile(r"([\\`*_\[\]<>|&~$!:@])")
_LATEX_ESCAPES = str.maketrans(
    {
        **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
        **{symbol: "{" + symbol + "}" for symbol in "[]*"},  # After a row's end, these would be its arguments.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
    }
)
_CSV_HEADER = (
    "runs",
    "differs_in",
    "metric",
    "seeds",
    "episodes",
    "evaluations",
    "final_mean",
    "final_std",
    "best_mean",
    "best_std",
    "last_ten_mean",
    "last_ten_std",
    "unfinished_seeds",
    "crashed_episodes",
    "played",
)


def as_markdown(rows: Sequence[Row]) -> str:
    """Write the rows as a Markdown table, with the caption below it, and then any runs' results by task."""
    lines = [*_markdown_table(HEADER, [row.cells() for row in rows]), CAPTION, ""]
    if by_task := task_lines(rows):
        lines += _markdown_table(TASK_HEADER, by_task)
    return "\n".join(lines)


def _markdown_table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    return [_markdown_line(header), "|---" * len(header) + "|", *map(_markdown_line, lines), ""]


def _markdown_line(cells: Sequence[str]) -> str:
    escaped = [_MARKDOWN_SYMBOL.sub(r"\\\1", printable(cell)) for cell in cells]
    return f"| {' | '.join(escaped)} |"


def as_csv(rows: Sequence[Row]) -> str:
    """Write the rows as CSV, with each unrounded number in a column of its own."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_CSV_HEADER)
    for row in rows:
        texts = [_csv_text(text) for text in (row.name, ", ".join(row.differences), row.metric)]
        numbers: list[float | None] = [row.seeds, row.episodes, row.evaluations]
        for figure in row.figures:
            numbers += [figure.mean, figure.std]
        writer.writerow([*texts, *numbers, row.unfinished, row.crashed, row.played])
    return buffer.getvalue()


def _csv_text(text: str) -> str:
    """Quote a text that begins like a formula, which a spreadsheet would run."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_latex(rows: Sequence[Row]) -> str:
    """Write the rows as a LaTeX `tabular`, with the caption as a comment."""
    lines = [
        f"% {CAPTION}",
        r"\begin{tabular}{lllrrrrrr}",
        r"\hline",
        _latex_line(HEADER),
        r"\hline",
        *[_latex_line(row.cells()) for row in rows],
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex_line(cells: Sequence[str]) -> str:
    return " & ".join(printable(cell).translate(_LATEX_ESCAPES) for cell in cells) + r" \\"


WRITERS: dict[str, Callable[[Sequence[Row]], str]] = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex}
