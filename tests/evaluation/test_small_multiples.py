import numpy as np
from matplotlib.figure import Figure

from pfp.evaluation.small_multiples import WIDTH, Series, SmallMultiples


def test_each_value_lies_at_the_height_of_the_tick_that_names_it(tmp_path):
    values = np.array([[0, 0.002, 0.004], [-2000, 0, 2000], [7, 7, 7], [np.nan] * 3])
    grid = SmallMultiples("", ["$a", "肩", "still", "lost"], [Series("line", np.arange(3.0), values, {})], "")
    figure = Figure(figsize=(WIDTH, grid.height))
    grid.draw(figure)
    axes = figure.axes[0]
    heights = axes.lines[0].get_ydata().reshape(4, 4)
    ticks = {text.get_text(): text.get_position()[1] + 0.04 for text in axes.texts if text.get_ha() == "right"}
    np.testing.assert_allclose(
        [heights[0, 1], heights[0, 2], heights[1, 0], heights[1, 2], heights[2, 0]],
        [ticks[text] for text in ("0.002", "0.004", "-2000", "2000", "7")],
    )
    assert r"\u80a9" in [text.get_text() for text in axes.texts]
    grid.save(tmp_path / "grid.png")
