"""A report as Markdown, CSV or LaTeX. Each escapes the names of runs, so that they stay plain text."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from pfp.core.errors import printable
from pfp.reporting.seeds import CAPTION, HEADER, TASK_HEADER, Row, scale_warning, task_lines
from pfp.reporting.trials import TRIAL_CAPTION, TRIAL_HEADER, TrialRow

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
    "horizon",
    "scale",
    "repeat_last_action",
)


def as_markdown(rows: Sequence[Row]) -> str:
    """Write the rows as a Markdown table, with the caption below it, and then any runs' results by task."""
    lines = [*_markdown_table(HEADER, [row.cells() for row in rows]), caption_of(rows), ""]
    if by_task := task_lines(rows):
        lines += _markdown_table(TASK_HEADER, by_task)
    return "\n".join(lines)


def caption_of(rows: Sequence[Row]) -> str:
    return f"{scale_warning(rows)} {CAPTION}".lstrip()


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
        writer.writerow(
            [*texts, *numbers, row.unfinished, row.crashed, row.played, row.horizon, row.scale, row.baseline]
        )
    return buffer.getvalue()


def _csv_text(text: str) -> str:
    """Quote a text that begins like a formula, which a spreadsheet would run."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_latex(rows: Sequence[Row]) -> str:
    """Write the rows as a LaTeX `tabular`, with the caption as a comment, and any warning as a last row."""
    return _latex_table(CAPTION, "lllrrrrrr", HEADER, [row.cells() for row in rows], scale_warning(rows))


def _latex_table(
    caption: str, alignments: str, header: Sequence[str], rows: Sequence[Sequence[str]], note: str = ""
) -> str:
    lines = [
        f"% {caption}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\hline",
        _latex_line(header),
        r"\hline",
        *map(_latex_line, rows),
        r"\hline",
        *([rf"\multicolumn{{{len(header)}}}{{l}}{{{note}}} \\"] if note else []),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex_line(cells: Sequence[str]) -> str:
    return " & ".join(printable(cell).translate(_LATEX_ESCAPES) for cell in cells) + r" \\"


def trials_as_markdown(pairs: Sequence[TrialRow]) -> str:
    return "\n".join([*_markdown_table(TRIAL_HEADER, [pair.cells() for pair in pairs]), TRIAL_CAPTION, ""])


def trials_as_csv(pairs: Sequence[TrialRow]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(pairs[0].columns())
    for pair in pairs:
        writer.writerow(_csv_text(value) if isinstance(value, str) else value for value in pair.columns().values())
    return buffer.getvalue()


def trials_as_latex(pairs: Sequence[TrialRow]) -> str:
    return _latex_table(TRIAL_CAPTION, "llrllrrrrr", TRIAL_HEADER, [pair.cells() for pair in pairs])


TRIAL_WRITERS = {".md": trials_as_markdown, ".csv": trials_as_csv, ".tex": trials_as_latex}
WRITERS: dict[str, Callable[[Sequence[Row]], str]] = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex}
