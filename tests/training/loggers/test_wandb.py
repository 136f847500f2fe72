"""What W&B's server can do to a run, with a stand-in for its client. test_training.py has the real one, offline."""

import re
import threading
from dataclasses import replace
from unittest import mock

import pytest
import wandb

import pfp
from pfp.runs.folder import RunRecord
from pfp.training.loggers import wandb as logger_module
from tests.commands import settings


def started(folder, **changes):
    record = RunRecord({}, "", [[0, 1]], wandb_id="deleted")
    logger = logger_module.WandBLogger(replace(settings().wandb, **changes), record, folder, None)
    logger.init(None, None)
    return logger


def test_a_run_that_was_deleted_there_goes_on_under_the_advised_id(tmp_path, monkeypatch):
    def init(**options):
        if options["id"] == "deleted":
            raise wandb.errors.CommError("run deleted was previously created and deleted")
        return mock.Mock(id=options["id"])

    monkeypatch.setattr(wandb, "init", init)
    with pytest.raises(pfp.PfpError, match="previously created") as refusal:
        started(tmp_path)
    (new_id,) = re.findall(r"wandb\.id=(\w+)", str(refusal.value))
    assert started(tmp_path, id=new_id)._run.id == new_id


def test_the_last_uploads_are_not_awaited_without_end(tmp_path, monkeypatch, caplog):
    is_over = threading.Event()
    monkeypatch.setattr(logger_module, "FINISH_SECONDS", 0.1)
    monkeypatch.setattr(logger_module, "_GRACE_SECONDS", 0.0)
    monkeypatch.setattr(
        wandb,
        "init",
        lambda **options: mock.Mock(settings=options["settings"], finish=lambda exit_code: is_over.wait(20)),
    )
    started(tmp_path).close(None, None)
    is_over.set()
    assert "wandb sync" in caplog.text
