"""Copies of one run that were trained on apart: nothing is lost, nothing is mixed, and no healthy run is refused."""

import itertools
import json
import re
import shutil
from contextlib import suppress
from unittest import mock

import pytest
import torch
from composer.core import Callback

import pfp
from pfp.runs.folder import RunFolder
from pfp.runs.remote.lease import Lease
from pfp.runs.remote.restore import restore
from pfp.runs.remote.store import RemoteFolder
from pfp.runs.remote.upload import Uploader
from tests.commands import Killed
from tests.user_objects import KillAt


class OtherRounding(Callback):
    def batch_start(self, state, logger):
        with torch.no_grad():
            next(state.model.parameters()).add_(1e-4)


@pytest.fixture(scope="module")
def machines(tiny, tmp_path_factory):
    """Folders with one run, which finished at step 2 and was then extended in several ways."""
    root = tmp_path_factory.mktemp("machines")

    def go_on(name, source, steps, *callbacks):
        if source:
            shutil.copytree(root / source, root / name, symlinks=True)
        with suppress(Killed):
            words = [f"ckpt_dir={root / name}", f"max_duration={steps}ba", "validation.interval=1dur"]
            pfp.train([*tiny, *words], callbacks=callbacks)

    go_on("origin", None, 2)
    go_on("to 8", "origin", 8)
    go_on("to 8 otherwise", "origin", 8, OtherRounding())
    go_on("killed at 6 of 8", "origin", 8, OtherRounding(), KillAt(7))
    go_on("killed at 4 of 10", "origin", 10, KillAt(5))
    go_on("to 8 again", "origin", 8)
    return root


@pytest.fixture
def machine(machines, tmp_path):
    numbers = itertools.count()

    def copy_of(name):
        place = tmp_path / str(next(numbers)) / "run"
        return RunFolder(shutil.copytree(machines / name / "run", place, symlinks=True) if name else place)

    return copy_of


class Bucket(RemoteFolder):
    """It keeps its objects in memory, and a copy of them after every write."""

    def __init__(self, files=None):
        super().__init__("s3://lab/runs/run")
        self.files = dict(files or {})
        self.history = []

    def objects(self):
        return {name: mock.Mock(size=len(contents)) for name, contents in self.files.items()}

    def read(self, name):
        return self.files[name], ""

    def download(self, name, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self.files[name])

    def upload(self, name, file, check):
        self.files[name] = file.read_bytes()
        self.history.append(dict(self.files))

    def delete(self, name):
        del self.files[name]
        self.history.append(dict(self.files))


def meet(folder, bucket):
    Uploader(folder.path, bucket, mock.Mock(Lease), restore(folder, bucket)).upload_changes()
    return bucket


def contents(folder):
    files = (path for path in folder.path.rglob("[!.]*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder.path).as_posix(): path.read_bytes() for path in files}


def models(files):
    return {name: files[name] for name in files if name.endswith((".pt", ".safetensors"))}


def as_version_5(folder):
    """Without what later versions record about who trained which step."""
    record = json.loads((folder.path / "run.json").read_text())
    del record["lineage"]
    (folder.path / "run.json").write_text(json.dumps({**record, "format_version": 5}))
    return folder


@pytest.mark.parametrize("stored", [lambda folder: folder, as_version_5])
@pytest.mark.parametrize("other", ["to 8 otherwise", "killed at 4 of 10"])
def test_neither_copy_replaces_another_model_or_schedule(machine, other, stored):
    for here, there in itertools.permutations(["to 8", other]):
        folder = stored(machine(here))
        bucket = Bucket(contents(stored(machine(there))))
        before = contents(folder)
        with pytest.raises(pfp.PfpError, match="trained on apart"):
            meet(folder, bucket)
        assert contents(folder) == before and not bucket.history


@pytest.mark.parametrize(("local", "winner"), [("origin", "to 8"), ("killed at 6 of 8", "to 8"), ("to 8 again",) * 2])
def test_a_copy_that_is_behind_or_repeats_the_same_steps_gives_way(machine, local, winner):
    folder = machine(local)
    bucket = meet(folder, meet(machine("to 8"), Bucket()))
    expected = models(contents(machine("to 8")))
    assert models(bucket.files).items() >= models(contents(machine(winner))).items()
    for files in (bucket.files, contents(folder)):
        assert files["final/model.safetensors"] == expected["final/model.safetensors"]
        assert files["bundles/step-2/model.safetensors"] == contents(machine("origin"))["final/model.safetensors"]
    assert models(contents(folder)).items() <= models(bucket.files).items(), "it has kept a checkpoint of its own"


@pytest.mark.parametrize("behind", ["origin", "killed at 6 of 8"])
def test_an_upload_may_be_cut_short_after_any_write(machine, behind):
    first_model = contents(machine("origin"))["final/model.safetensors"]
    first_checkpoint = contents(machine("origin"))["ep0-ba2-rank0.pt"]
    ahead = contents(machine("to 8"))
    bucket = meet(machine("to 8"), Bucket(meet(machine(behind), Bucket()).files))
    assert models(bucket.files).items() >= models(ahead).items()
    for files in bucket.history:
        assert first_model in files.values()
        fetched = machine(None)
        restore(fetched, Bucket(files))
        newest = (fetched.path / "latest-rank0.pt").read_bytes()
        final = contents(fetched).get("final/model.safetensors")
        belonging = {ahead["ep0-ba8-rank0.pt"]: ahead["final/model.safetensors"], first_checkpoint: first_model}
        assert final in (None, belonging.get(newest))

        other = machine("to 8 otherwise")  # It ends at the same step, and must not take the checkpoints for its own.
        with suppress(pfp.PfpError):
            after = meet(other, Bucket(files)).files
            assert models(after).items() >= models(contents(machine("to 8 otherwise"))).items()


def test_a_final_model_that_only_the_bucket_has_is_kept(machine):
    folder = machine("to 8")
    shutil.rmtree(folder.path / "bundles")
    origin = contents(machine("origin"))
    files = meet(folder, Bucket(origin)).files
    assert files["bundles/step-2/model.safetensors"] == origin["final/model.safetensors"]


def test_a_damaged_local_checkpoint_is_fetched_again(machine):
    folder = machine("killed at 6 of 8")
    bucket = meet(folder, Bucket())
    (folder.path / "ep0-ba6-rank0.pt").write_bytes(b"half")
    meet(folder, bucket)
    assert contents(folder)["ep0-ba6-rank0.pt"] == contents(machine("killed at 6 of 8"))["ep0-ba6-rank0.pt"]


def test_the_advice_works_and_the_copy_is_not_left_behind_unasked(machine, options, server, caplog):
    pfp.train([*options, f"ckpt_dir={machine('to 8').path.parent}"])
    forked = [*options, f"ckpt_dir={machine('to 8 otherwise').path.parent}"]
    with pytest.raises(pfp.PfpError, match="trained on apart") as refusal:
        pfp.train(forked)
    fetch, fork = re.findall(r"\w+_dir=\S+", str(refusal.value))
    for advice, name in {fetch: "to 8", fork: "to 8 otherwise"}.items():
        run = pfp.train([*forked, advice])
        assert contents(RunFolder(run))["final/model.safetensors"] == contents(machine(name))["final/model.safetensors"]

    without = [word for word in forked if not word.startswith("remote_dir")]
    assert pfp.train(without) == run, "nothing is trained, so nothing is left behind"
    with pytest.raises(pfp.PfpError, match=f"pass {fork}\n.*pass remote_dir=null"):
        pfp.train([*without, "max_duration=9ba"])
    assert (run / "final").exists()
    pfp.train([*without, "max_duration=9ba", "remote_dir=null"])
    assert "stays as it is" in caplog.text
