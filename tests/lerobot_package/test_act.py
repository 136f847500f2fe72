"""With LeRobot's weights, pfp's ACT gives LeRobot's actions and losses."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pfp.processing.images import IMAGENET_MEAN, IMAGENET_SPREAD, standardize
from tests import datasets
from tests.commands import prepared

pytestmark = pytest.mark.lerobot
CAMERAS = ("top", "wrist")


def copy_attention(in_pfp, attention, norm):
    projections = zip(attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True)
    for layer, (weight, bias) in zip((in_pfp.queries, in_pfp.keys, in_pfp.values), projections, strict=True):
        layer.load_state_dict({"weight": weight, "bias": bias})
    in_pfp.output.load_state_dict(attention.out_proj.state_dict())
    in_pfp.norm.load_state_dict(norm.state_dict())


def copy_mlp(in_pfp, layer, norm):
    for part, source in ((in_pfp.widen, layer.linear1), (in_pfp.narrow, layer.linear2), (in_pfp.norm, norm)):
        part.load_state_dict(source.state_dict())


@torch.no_grad()
def copy_weights(in_pfp, in_lerobot):
    for encoder, source in ((in_pfp.encoder, in_lerobot.encoder), (in_pfp.style.encoder, in_lerobot.vae_encoder)):
        for attention, mlp, layer in zip(encoder.attentions, encoder.mlps, source.layers, strict=True):
            copy_attention(attention, layer.self_attn, layer.norm1)
            copy_mlp(mlp, layer, layer.norm2)
    (layer,) = in_lerobot.decoder.layers
    copy_attention(in_pfp.decoder.attentions[0], layer.multihead_attn, layer.norm2)
    copy_mlp(in_pfp.decoder.mlps[0], layer, layer.norm3)
    in_pfp.decoder.start.copy_(layer.norm1(layer.self_attn.out_proj(layer.self_attn.in_proj_bias.chunk(3)[2])))
    in_pfp.decoder.positions.copy_(in_lerobot.decoder_pos_embed.weight)
    in_pfp.latent_position.copy_(in_lerobot.encoder_1d_feature_pos_embed.weight[0])
    in_pfp.other_positions.copy_(in_lerobot.encoder_1d_feature_pos_embed.weight[1:])
    in_pfp.style.summary.copy_(in_lerobot.vae_encoder_cls_embed.weight[0])
    cells = in_lerobot.encoder_img_feat_input_proj
    in_pfp.backbone.projection.load_state_dict({"weight": cells.weight[:, :, 0, 0], "bias": cells.bias})
    for part, source in (
        (in_pfp.decoder.norm, in_lerobot.decoder.norm),
        (in_pfp.action_head, in_lerobot.action_head),
        (in_pfp.latent_token, in_lerobot.encoder_latent_input_proj),
        (in_pfp.backbone.state, in_lerobot.encoder_robot_state_input_proj),
        (in_pfp.style.state, in_lerobot.vae_encoder_robot_state_input_proj),
        (in_pfp.style.actions, in_lerobot.vae_encoder_action_input_proj),
        (in_pfp.style.head, in_lerobot.vae_encoder_latent_output_proj),
    ):
        part.load_state_dict(source.state_dict())


def test_the_same_weights_give_the_same_actions_and_styles_at_the_papers_size(tmp_path):
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.policies.act.modeling_act import ACTPolicy

    inputs = {f"observation.images.{camera}": PolicyFeature(FeatureType.VISUAL, (3, 72, 96)) for camera in CAMERAS}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (14,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (14,))}
    torch.manual_seed(0)
    config = ACTConfig(1, inputs, outputs, device="cpu", pretrained_backbone_weights=None, dropout=0.0)
    in_lerobot = ACTPolicy(config)
    for parameter in in_lerobot.parameters():  # Or the biases and gains would hide a mix-up.
        parameter.data += 0.01 * torch.randn_like(parameter)
    save_file(in_lerobot.model.backbone.state_dict(), tmp_path / "resnet.safetensors")

    generator = np.random.default_rng(0)
    episode = {key: generator.normal(size=(130, 14)).astype(np.float32) for key in ("state", "action")}
    episode |= {camera: generator.integers(0, 256, (130, 72, 96, 3), np.uint8) for camera in CAMERAS}
    options = ["task=real", f"data_path={datasets.write(tmp_path / 'data', [episode])}", "obs_keys=[state,top,wrist]"]
    options += ["model=act_paper", "backbone=feature_maps", f"backbone.pretrained={tmp_path}/resnet.safetensors"]
    in_pfp, batch = prepared([*options, "n_obs_steps=1", "n_pred_steps=100", "model.images.crop=1"])
    copy_weights(in_pfp.eval(), in_lerobot.model)
    assert batch["recorded"].any(dim=0).any() and not batch["recorded"].all()

    features, target, _ = in_pfp.training_inputs(batch)
    their_batch = {"observation.state": features["vectors"], "action": target, "action_is_pad": ~batch["recorded"]}
    for camera in CAMERAS:
        images = batch[f"obs/{camera}"][:, 0].permute(0, 3, 1, 2) / 255
        their_batch[f"observation.images.{camera}"] = standardize(images, IMAGENET_MEAN, IMAGENET_SPREAD)
    actions = in_pfp.preprocessor.normalize_actions(in_pfp.predict(features, None), features["anchor"])
    torch.testing.assert_close(actions, in_lerobot.predict_action_chunk(their_batch), atol=1e-4, rtol=0)
    _, losses = in_lerobot.train()(their_batch)
    assert in_pfp(batch)["kl"].mean().item() == pytest.approx(losses["kld_loss"], rel=1e-4)


def test_ensembling_weighs_chunks_as_lerobot_does(arm_data):
    from lerobot.policies.act.modeling_act import ACTTemporalEnsembler

    model, _ = prepared(["task=real", f"data_path={arm_data}", "model=act", "model.ensemble_decay=0.3"])
    chunks = torch.randn(6, 1, 4, 2)
    ensembler = ACTTemporalEnsembler(0.3, chunk_size=4)
    for step, chunk in enumerate(chunks):
        newest_first = torch.stack([chunks[step - age, 0, age] for age in range(min(step + 1, 4))])
        torch.testing.assert_close(model.ensemble_weights(len(newest_first)) @ newest_first, ensembler.update(chunk)[0])
