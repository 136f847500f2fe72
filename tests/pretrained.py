"""Tiny networks of transformers' real classes, with random weights, saved as their publishers save them."""

import json

import torch
import transformers

VIT = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
MEAN = [0.5, 0.4, 0.3]
SPREAD = [0.2, 0.3, 0.4]
FAMILIES = {
    "dinov2": ("Dinov2Model", {**VIT, "patch_size": 8, "image_size": 64}),
    "vit": ("ViTModel", {**VIT, "patch_size": 8, "image_size": 64, "intermediate_size": 192}),
    "registers": ("Dinov2WithRegistersModel", {**VIT, "patch_size": 8, "image_size": 64, "num_register_tokens": 3}),
    "dinov3": ("DINOv3ViTModel", {**VIT, "patch_size": 8, "intermediate_size": 32, "num_register_tokens": 4}),
    "siglip": (
        "SiglipModel",
        {
            "vision_config": {**VIT, "patch_size": 8, "image_size": 64, "intermediate_size": 32},
            "text_config": {**VIT, "intermediate_size": 32, "vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2},
        },
    ),
    "vjepa2": (
        "VJEPA2Model",
        {
            **VIT,
            "patch_size": 8,
            "crop_size": 64,
            "pred_hidden_size": 48,
            "pred_num_attention_heads": 2,
            "pred_num_hidden_layers": 1,
        },
    ),
    "resnet": ("ResNetForImageClassification", {"embedding_size": 8, "hidden_sizes": [8, 8, 8, 48], "depths": [1] * 4}),
}


def save(family, folder, seed=0):
    """Write a network of one of the `FAMILIES` to `folder`, and return it."""
    class_name, settings = FAMILIES[family]
    model_class = getattr(transformers, class_name)
    torch.manual_seed(seed)
    model = model_class(model_class.config_class(**settings)).eval()
    model.save_pretrained(folder)
    processor_file = "video_preprocessor_config.json" if family == "vjepa2" else "preprocessor_config.json"
    (folder / processor_file).write_text(json.dumps({"image_mean": MEAN, "image_std": SPREAD}))
    return model
