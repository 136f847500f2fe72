"""Stand-ins for sbatch, srun, scontrol, scancel and sacct, which run one job on this machine.

The first argument is the command. The job's state is kept in the folder $FAKE_SLURM.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

STATE = Path(os.environ["FAKE_SLURM"])
JOB_ID = os.environ["FAKE_SLURM_JOB_ID"]


def sbatch(script, *arguments):
    if os.fork():
        print(f"Submitted batch job {JOB_ID}")
        return
    os.setsid()
    log = os.open(STATE / "job.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    (STATE / "group").write_text(str(os.getpid()))
    options = dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)$", Path(script).read_text(), re.MULTILINE))
    nodes = options.get("nodes", "1")
    os.environ.update(
        SLURM_JOB_ID=JOB_ID,
        SLURM_JOB_NODELIST="localhost",
        SLURM_JOB_NUM_NODES=nodes,
        SLURM_NTASKS=str(int(nodes) * int(options.get("ntasks-per-node", 1))),
        **({"SLURM_ARRAY_TASK_ID": options["array"][-1]} if "array" in options else {}),
    )
    while True:
        (STATE / "requeue").unlink(missing_ok=True)
        shell = subprocess.Popen(["bash", script, *arguments])
        (STATE / "shell").write_text(str(shell.pid))
        with (STATE / "exit_codes").open("a") as codes:
            print(shell.wait(), file=codes)
        if not (STATE / "requeue").exists():
            (STATE / "done").touch()
            return


def srun(*arguments):
    arguments = list(arguments)
    output = None
    while arguments[0].startswith("--"):
        option = arguments.pop(0)
        if option in ("--output", "--error"):
            output = arguments.pop(0)
    total = int(os.environ["SLURM_NTASKS"])
    per_node = total // int(os.environ["SLURM_JOB_NUM_NODES"])
    tasks = []
    for rank in range(total):
        place = {"SLURM_PROCID": rank, "SLURM_NODEID": rank // per_node, "SLURM_LOCALID": rank % per_node}
        log = Path(output.replace("%j", JOB_ID).replace("%t", str(rank))).open("a") if output else None  # noqa: SIM115
        env = os.environ | {name: str(value) for name, value in place.items()}
        tasks.append(subprocess.Popen(arguments, env=env, stdout=log, stderr=log))
    (STATE / "tasks").write_text(" ".join(str(task.pid) for task in tasks))
    sys.exit(max(task.wait() % 256 for task in tasks))


def scontrol(action, *arguments):
    if action == "requeue":
        (STATE / "requeue").touch()
    else:
        print("127.0.0.1")


def scancel(option, job_id):
    for pid in (STATE / "tasks").read_text().split():
        os.kill(int(pid), signal.Signals["SIG" + option.removeprefix("--signal=")])


def sacct(*arguments):
    print(f"JobID|State|NodeList\n{JOB_ID}|{'COMPLETED' if (STATE / 'done').exists() else 'RUNNING'}|localhost")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
