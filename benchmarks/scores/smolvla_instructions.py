"""Does SmolVLA, with LoRA on SmolVLM2's released weights, follow two instructions in one scene?

.venv-lerobot/bin/python -m benchmarks.scores.smolvla_instructions FOLDER
"""

import sys
from pathlib import Path
from unittest import mock

import torch
from lerobot.policies.smolvla.smolvlm_with_expert import SmolVLMWithExpertModel

import pfp
from benchmarks.timing import evaluated, publish

EPISODES = 100
PLUGIN = "plugins=[two_buttons]"
WORDINGS = {
    "As trained": ["Press the red button.", "Press the blue button."],
    "Swapped": ["Press the blue button.", "Press the red button."],
    "Reworded": ["Push the red one.", "Push the blue one."],
}


def encoding_each_frame_once():
    """The vision encoder is frozen, and would be three quarters of a step."""
    embed_image = SmolVLMWithExpertModel.embed_image
    tokens = {}

    @torch.no_grad()
    def cached(model, images):
        keys = [hash(image.float().numpy().tobytes()) for image in images]
        if new := [row for row, key in enumerate(keys) if key not in tokens]:
            tokens.update(zip([keys[row] for row in new], embed_image(model, images[new]), strict=True))
        return torch.stack([tokens[key] for key in keys])

    return mock.patch.object(SmolVLMWithExpertModel, "embed_image", cached)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent))  # pfp looks for conf/ in a plug-in's top package.
    folder = Path(sys.argv[1])
    run = folder / "run"
    if not (run / "final").exists():
        with encoding_each_frame_once():
            pfp.train([PLUGIN, "+experiment=buttons_smolvla", f"ckpt_dir={folder}", "run_name=run", "device=cpu"])
    rows = []
    for name, sentences in WORDINGS.items():
        results = evaluated(run, folder / name, EPISODES, [PLUGIN, f"task.sentences=[{','.join(sentences)}]"])
        pressed_the_other = sum(episode["metrics"]["other_button"] for episode in results["episodes"])
        rows.append([name, results["n_successes"], round(pressed_the_other)])
    publish("smolvla", ["Sentences", "Pressed the episode's button", "Pressed the other"], *rows)
