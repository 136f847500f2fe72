"""A diagnosis as lines for the terminal, as a page, and as JSON."""

import base64
import textwrap
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from pfp.core.errors import printable
from pfp.core.storage import write_json, write_text
from pfp.diagnostics.causes.diagnosis import Diagnosis

PAGE_FILE = "report.html"
DATA_FILE = "diagnosis.json"
FORMAT_VERSION = 1
_LISTED_SUSPECTS = 8
_WIDTH = 110


def write_report(diagnosis: Diagnosis, run_name: str, folder: Path) -> dict[str, Any]:
    """Write both files, and return what the second holds."""
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = jinja.from_string(files("pfp.diagnostics.causes").joinpath(PAGE_FILE).read_text(encoding="utf-8"))
    write_text(folder / PAGE_FILE, template.render(diagnosis=diagnosis, run_name=run_name))

    findings = [
        {key: value for key, value in vars(finding).items() if key != "picture"} for finding in diagnosis.findings
    ]
    contents = {
        "format_version": FORMAT_VERSION,
        "findings": findings,
        "checked": diagnosis.checked,
        "ranking": [
            {"episode": entry.number, "score": entry.score, "reason": entry.reason} for entry in diagnosis.ranking
        ],
        "exclusion": diagnosis.exclusion,
        "departures": [{"step": departure.step, "sentence": departure.sentence} for departure in diagnosis.departures],
    }
    write_json(folder / DATA_FILE, contents)
    return contents


def summary(diagnosis: Diagnosis) -> str:
    lines = [] if diagnosis.findings else ["No cause of failure was found."]
    for number, finding in enumerate(diagnosis.findings, start=1):
        lines += [f"{number}. {finding.title}", _paragraph(finding.evidence), _paragraph(finding.advice)]
        if finding.command:
            lines.append(f"     {printable(finding.command)}")
    if diagnosis.suspects:
        lines.append(f"Demonstrations that stand out, of {len(diagnosis.ranking)}:")
        lines += [f"   episode {suspect.number}: {suspect.reason}" for suspect in diagnosis.suspects[:_LISTED_SUSPECTS]]
        lines.append(f"     {diagnosis.exclusion}")
    if diagnosis.departures:
        lines += ["Failed episodes:", *(_paragraph(departure.sentence) for departure in diagnosis.departures)]
    return "\n".join([*lines, "Checked:", *map(_paragraph, diagnosis.checked)])


def _paragraph(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, initial_indent="   ", subsequent_indent="   ", break_on_hyphens=False)
