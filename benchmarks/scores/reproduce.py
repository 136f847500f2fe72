"""Reruns rows of the results page, and writes its tables again.

python -m benchmarks.scores.reproduce [ROW ...]

Repeating the command continues it. To measure a finished row again, name another work folder.
"""

import argparse
import platform
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from omegaconf import OmegaConf

from benchmarks.timing import PAGE, ROOT, children_cpu_seconds, markdown, with_table
from pfp.core.processes import usable_cores
from pfp.core.storage import building, read_json, write_json, write_text

KEPT = ("n_episodes", "success_rate", "success_interval", "score", "score_interval", "metrics")
# How each column of a table is written from a row's record.
CELLS = {
    "Success": lambda record: "{:.0%} ({:.1%} to {:.1%})".format(record["success_rate"], *record["success_interval"]),
    "Score": lambda record: "{:.3f} ({:.3f} to {:.3f})".format(record["score"], *record["score_interval"]),
    "Final coverage": lambda record: f"{record['metrics']['final_coverage']:.2f}" if "metrics" in record else "",
    "Random actions": lambda record: f"{record['metrics']['random_actions_success']:.0%}",
    "Episodes": lambda record: str(record["n_episodes"]),
    "Minutes": lambda record: minutes_cell(record),
    "Commit": lambda record: f"`{record['commit']}`",
}


def minutes_cell(record):
    """On one core, the processor time, which other jobs hardly change. On several, the time on the clock."""
    if record.get("cores", 1) > 1:
        spent = f"{record['clock_minutes']:.1f} on {record['cores']} cores"
    else:
        spent = f"{record['minutes']:.0f}" if record["minutes"] >= 0.5 else "<1"
    return f"{spent}, after {record['leaves_out']}" if record.get("leaves_out") else spent


def processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()


def commit():
    changed = subprocess.run(["git", "diff", "--quiet", "HEAD", "--", "pfp", "conf"], cwd=ROOT).returncode
    name = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=ROOT, text=True).strip()
    return f"{name}+changes" if changed else name


def command_of(name, row):
    """Return a row's arguments to pfp, and the folder that gets its results."""
    episodes = row.get("episodes", 0)
    if "eval" in row:
        out = f"eval/{name}"
        overrides = [
            f"run_name={row.get('run', row['after'])}",
            f"rollout.episodes={episodes}",
            "rollout.videos=0",
            f"out={out}",
        ]
        return ["eval", *overrides, *shlex.split(row["eval"])], out
    overrides = [f"run_name={name}", "rollout.episodes=0", f"rollout.final_episodes={episodes}"]
    return ["train", *shlex.split(row["train"]), *overrides], f"ckpt/{name}/rollouts/final"


def measure(name, rows, work):
    """Run a row, unless it has finished. Returns its record."""
    row = rows[name]
    path = work / f"{name}.json"
    if "after" in row:
        measure(row["after"], rows, work)
    record = read_json(path) if path.exists() else {"minutes": 0.0, "clock_minutes": 0.0, "finished": False}
    if record["finished"]:
        return record

    def pfp(arguments):
        print("pfp", shlex.join(arguments), flush=True)
        before = children_cpu_seconds()
        started = time.perf_counter()
        try:
            subprocess.run([sys.executable, "-m", "pfp", *arguments], cwd=work, check=True)
        finally:
            record["minutes"] += (children_cpu_seconds() - before) / 60
            record["clock_minutes"] += (time.perf_counter() - started) / 60
            write_json(path, record)

    record.update(commit=commit(), processor=processor(), cores=usable_cores())
    arguments, out = command_of(name, row)
    results = work / out / "results.json"
    if "train" in row or not results.exists():
        pfp(arguments)
    if row.get("episodes"):
        record.update({key: value for key, value in read_json(results).items() if key in KEPT})
    write_json(path, {**record, "finished": True})
    return record


def with_tables(page, tables, records):
    """Return the text `page` with each table written again. A row that has no score is left out."""
    for title, table in tables.items():
        lines = []
        for name, row in table["rows"].items():
            record = {**records.get(name, {}), "leaves_out": row.get("leaves_out")}
            if "n_episodes" in record:
                cells = [CELLS[column](record) if column in CELLS else row["about"] for column in table["columns"]]
                lines.append([f"`{name}`", *cells])
        page = with_table(page, title, markdown(["Row", *table["columns"]], *lines))
    return page


def read_tables(path):
    return OmegaConf.to_container(OmegaConf.load(path))


def rows_of(tables):
    """Return the rows of all tables, by name."""
    rows = {}
    for table in tables.values():
        rows.update(table["rows"])
    return rows


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--work", type=Path, default=ROOT / "ckpt/reproduce")
    parser.add_argument("--rows", type=Path, default=ROOT / "benchmarks/scores/rows.yaml")
    parser.add_argument("--records", type=Path, default=ROOT / "benchmarks/scores/measured.json")
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args(arguments)
    tables = read_tables(options.rows)
    rows = rows_of(tables)
    if unknown := [name for name in options.names if name not in rows]:
        parser.error(f"There is no row {unknown[0]}. The rows: {', '.join(rows)}")
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.names or rows:
        try:
            record = measure(name, rows, options.work)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{name} stopped with the code {error.returncode}. Repeat this command to continue.")
        with building(options.records):  # Rows may run side by side.
            records = read_json(options.records) if options.records.exists() else {}
            records[name] = {key: value for key, value in record.items() if key != "finished"}
            write_json(options.records, dict(sorted(records.items())))
            write_text(options.page, with_tables(options.page.read_text(), tables, records))


if __name__ == "__main__":
    main()
