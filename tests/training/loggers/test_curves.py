import json

from matplotlib.image import imread

from pfp.training.loggers.curves import draw_curves


def test_there_is_a_panel_for_each_kind_of_metric_that_was_logged(tmp_path):
    rows = [{"format_version": 1, "step": step, "loss/train/total": 1 / step} for step in range(1, 1001)]
    rows[499].update({"rollout/score": 0.5, "metrics/valid/loss": None})
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    draw_curves(tmp_path / "metrics.jsonl", tmp_path / "curves.png")

    picture = imread(tmp_path / "curves.png")
    assert picture.shape[:2] == (350, 2 * 450)
    is_blue = picture[..., 2] - picture[..., 0] > 0.4
    assert is_blue[:, :450].any() and is_blue[:, 450:].any()
