import pytest

from tests.lerobot_package.small_policies import recorded_by_lerobot


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return recorded_by_lerobot(tmp_path_factory.mktemp("data") / "arm")


@pytest.fixture(scope="session")
def small_vlm(tmp_path_factory):
    """SmolVLM2's own tokenizer and architecture, narrowed, with random weights."""
    from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

    source = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    config = AutoConfig.from_pretrained(source)
    narrow = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config.text_config.update({**narrow, "num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16})
    config.vision_config.update({**narrow, "num_hidden_layers": 1})
    folder = tmp_path_factory.mktemp("vlm")
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    AutoProcessor.from_pretrained(source).save_pretrained(folder)
    return folder
