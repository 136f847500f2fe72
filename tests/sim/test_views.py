from unittest import mock

import numpy as np
import pytest

from pfp.geometry.cameras import Camera
from pfp.sim import opengl
from tests.commands import needs_opengl

SCENE = """<mujoco><asset><material name="mirror" reflectance="0.8"/></asset><worldbody>
<light pos="1 0 4" dir="0 0 -1"/><geom type="plane" size="2 2 0.3" material="mirror"/>{balls}
</worldbody></mujoco>"""


@needs_opengl
@pytest.mark.parametrize("fast", [True, False])
def test_leaving_out_unseen_geoms_changes_no_pixel(fast):
    with opengl.using_opengl(opengl.find_backend()):
        import mujoco

        from pfp.sim.views import Renderer

    rng = np.random.default_rng(0)
    places = rng.uniform([-2, -2, 0.4], [2, 2, 2], (60, 3))
    balls = "".join(f'<geom size="0.15" pos="{x} {y} {z}" rgba="1 0 0 1"/>' for x, y, z in places)
    model = mujoco.MjModel.from_xml_string(SCENE.format(balls=balls))
    model.vis.quality.shadowsize = 256
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    renderer = Renderer(model, opengl.find_backend(), 48, fast, hidden_groups=())
    for position in rng.uniform([-2, -2, 0.5], [2, 2, 1.5], (4, 3)):
        camera = Camera(position, Camera.looking_at(position, [0, 0, 0], 40, 1).axes, 40, (32, 48))
        picture = renderer.picture(data, camera)
        n_drawn = renderer._scene.ngeom
        with mock.patch.object(Camera, "cannot_see", return_value=[]):
            np.testing.assert_array_equal(picture, renderer.picture(data, camera))
        assert (n_drawn < renderer._scene.ngeom) == fast
    renderer.close()
