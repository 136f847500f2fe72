"""Reruns rows of the results page, and writes its tables again.

python benchmarks/reproduce.py [ROW ...]

Repeating the command continues it. To measure a finished row again, name another work folder.
"""

import argparse
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from omegaconf import OmegaConf
from timing import PAGE, ROOT, markdown, with_table

from pfp.core.storage import building, read_json, write_json, write_text

KEPT = ("n_episodes", "success_rate", "success_interval", "score", "score_interval", "metrics", "order_evenness")
CELLS = {
    "Success": lambda own: "{:.0%} ({:.1%} to {:.1%})".format(own["success_rate"], *own["success_interval"]),
    "Score": lambda own: "{:.3f} ({:.3f} to {:.3f})".format(own["score"], *own["score_interval"]),
    "Final coverage": lambda own: f"{own['metrics']['final_coverage']:.2f}" if "metrics" in own else "",
    "Entered, of 2": lambda own: f"{own['metrics']['entered']:.2f}",
    "Evenness of orders": lambda own: f"{own['order_evenness']:.2f}",
    "Episodes": lambda own: str(own["n_episodes"]),
    "Minutes": lambda own: f"{own['minutes']:.0f}" if own["minutes"] >= 0.5 else "<1",
    "Commit": lambda own: f"`{own['commit']}`",
}


def processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()


def commit():
    changed = subprocess.run(["git", "diff", "--quiet", "HEAD", "--", "pfp", "conf"], cwd=ROOT).returncode
    name = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=ROOT, text=True).strip()
    return name + "+changes" * bool(changed)


def command_of(name, row):
    """A row's arguments to pfp, and the folder that gets its results."""
    episodes = row.get("episodes", 0)
    if "eval" in row:
        out = f"eval/{name}"
        own = [f"run_name={row['after']}", f"rollout.episodes={episodes}", "rollout.videos=0", f"out={out}"]
        return ["eval", *own, *shlex.split(row["eval"])], out
    own = [f"run_name={name}", "rollout.episodes=0", f"rollout.final_episodes={episodes}"]
    return ["train", *shlex.split(row["train"]), *own], f"ckpt/{name}/rollouts/final"


def measure(name, rows, work):
    """Run a row, unless it has finished. Returns its record."""
    row, path = rows[name], work / f"{name}.json"
    if "after" in row:
        measure(row["after"], rows, work)
    record = read_json(path) if path.exists() else {"minutes": 0.0, "finished": False}
    if record["finished"]:
        return record

    def pfp(arguments):
        print("pfp", shlex.join(arguments), flush=True)
        before = sum(getrusage(RUSAGE_CHILDREN)[:2])
        try:
            subprocess.run([sys.executable, "-m", "pfp", *arguments], cwd=work, check=True)
        finally:
            record["minutes"] += (sum(getrusage(RUSAGE_CHILDREN)[:2]) - before) / 60
            write_json(path, record)

    record.update(commit=commit(), processor=processor())
    for file, making in row.get("files", {}).items():
        if not (work / file).exists():
            pfp([*shlex.split(making), f"out={file}"])
    arguments, out = command_of(name, row)
    results = work / out / "results.json"
    if "train" in row or not results.exists():
        pfp(arguments)
    if row.get("episodes"):
        record.update({key: value for key, value in read_json(results).items() if key in KEPT})
    write_json(path, {**record, "finished": True})
    return record


def with_tables(page, tables, records):
    for title, table in tables.items():
        lines = [
            [f"`{name}`", *(CELLS[own](records[name]) if own in CELLS else row["about"] for own in table["columns"])]
            for name, row in table["rows"].items()
            if "n_episodes" in records.get(name, {})
        ]
        page = with_table(page, title, markdown(["Row", *table["columns"]], *lines))
    return page


def read_tables(path):
    return OmegaConf.to_container(OmegaConf.load(path))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--work", type=Path, default=ROOT / "ckpt/reproduce")
    parser.add_argument("--rows", type=Path, default=ROOT / "benchmarks/rows.yaml")
    parser.add_argument("--records", type=Path, default=ROOT / "benchmarks/measured.json")
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args(arguments)
    tables = read_tables(options.rows)
    rows = {name: row for own in tables.values() for name, row in own["rows"].items()}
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
