"""LeRobot's steps around the policy. They only rename and batch, since a bundle takes and gives raw values."""

from typing import Any

from lerobot.processor import AddBatchDimensionProcessorStep, RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines

from lerobot_policy_pfp.configuration_pfp import PfpConfig


def make_pfp_pre_post_processors(config: PfpConfig, dataset_stats: Any = None) -> tuple[Any, Any]:
    return make_pfp_pre_post_processors_from_pretrained(config)


def make_pfp_pre_post_processors_from_pretrained(
    config: PfpConfig, preprocessor_overrides: dict[str, Any] | None = None, **unused: Any
) -> tuple[Any, Any]:
    renaming = (preprocessor_overrides or {}).get("rename_observations_processor", {})
    steps = [RenameObservationsProcessorStep(**renaming), AddBatchDimensionProcessorStep()]
    return make_policy_processor_pipelines(input_steps=steps, output_steps=[])
