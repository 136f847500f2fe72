"""A report as Markdown, CSV or LaTeX, in each of which users' names stay text."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from pfp.core.errors import printable
from pfp.reporting.seeds import CAPTION, HEADER, Row

_LATEX = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    **{symbol: "{" + symbol + "}" for symbol in "[]*"},  # After a row's end, these would be its arguments.
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"},
}


def as_markdown(rows: Sequence[Row]) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (re.sub(r"([\\`*_\[\]<>|&~$!:@])", r"\\\1", printable(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    return line(HEADER) + "|---" * len(HEADER) + "|\n" + "".join(line(row.cells()) for row in rows) + f"\n{CAPTION}\n"


def as_csv(rows: Sequence[Row]) -> str:
    def text(cell: str) -> str:
        """A spreadsheet would run one that begins like a formula."""
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    numbers = [f"{column}_{moment}" for column in ("final", "best", "last_ten") for moment in ("mean", "std")]
    writer.writerow(
        [
            "runs",
            "differs_in",
            "metric",
            "seeds",
            "episodes",
            "evaluations",
            *numbers,
            "unfinished_seeds",
            "crashed_episodes",
        ]
    )
    for row in rows:
        names = [text(printable(cell)) for cell in (row.name, ", ".join(row.differences), row.metric)]
        writer.writerow(
            [
                *names,
                row.seeds,
                row.episodes,
                row.evaluations,
                *(value for own in row.moments() for value in own),
                row.unfinished,
                row.crashed,
            ]
        )
    return buffer.getvalue()


def as_latex(rows: Sequence[Row]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(printable(cell).translate(str.maketrans(_LATEX)) for cell in cells) + " \\\\\n"

    parts = [line(HEADER), "".join(line(row.cells()) for row in rows)]
    return "\\hline\n".join([f"% {CAPTION}\n\\begin{{tabular}}{{lllrrrrrr}}\n", *parts, "\\end{tabular}\n"])


WRITERS: dict[str, Callable[[Sequence[Row]], str]] = {".md": as_markdown, ".csv": as_csv, ".tex": as_latex}
