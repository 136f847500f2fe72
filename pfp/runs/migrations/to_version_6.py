"""From format version 5 to 6. Each function changes its argument."""

from pathlib import Path
from typing import Any


def upgrade_run(record: dict[str, Any], file: Path) -> None:
    """Give each new key the value that version 5 had without being told."""
    config = record["config"]
    config["cuda_graphs"] = False
    config["dataloader"]["resident"] = False
    config["dataset"].update(sample_weight=None, failures="keep")
    config["dataset"].update(ignore_instructions=False, trust_meta=True, validate_on_model_labels=True)


def upgrade_bundle(description: dict[str, Any], file: Path) -> None:
    """Nothing in it changed."""


def upgrade_checkpoint(record: dict[str, Any], file: Path) -> None:
    """Its description and its run have versions of their own."""


def upgrade_results(results: dict[str, Any], file: Path) -> None:
    """Nothing in them changed."""
