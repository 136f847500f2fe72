"""What the migration makes of the columns of bundles that did not describe them."""

import json
import shutil
from dataclasses import replace

import numpy as np

import pfp
from pfp.core.columns import DataDescription, Fact
from pfp.data.sampling.windows import Windows
from pfp.data.table import Table
from pfp.runs.migrations import upgraded
from tests.runs.test_compatibility import METHODS, RELEASE_5


def stored(name):
    return json.loads((RELEASE_5 / "bundles" / name / "model.json").read_text())


def test_every_stored_bundle_gets_a_description_that_fits_its_spec():
    for name in METHODS:
        old = stored(name)
        new = upgraded("bundle", old, RELEASE_5)
        description = DataDescription.from_json(new["data_description"])
        kinds = [(column.key, column.kind.value) for column in description.observations]
        assert kinds == [(column["key"], column["kind"]) for column in old["spec"]["observations"]]
        assert len(description.action.entries) == old["spec"]["action_size"] and new["spec"] == old["spec"]


def test_what_an_earlier_release_may_have_guessed_gives_no_meaning():
    old = stored("flow_so3")
    key = old["spec"]["action_key"]
    old["spec"].update(action_layout=["delta_position:3", "angle:1", "quaternion:4", "other:2"], state_layout=None)
    old["names"] = {key: [*"abcdefghi", "x.vel"]}
    entries = DataDescription.from_json(upgraded("bundle", old, RELEASE_5)["data_description"]).action.entries
    assert [entry.meaning for entry in entries] == [*[Fact("change", "bundle")] * 3, *[None] * 6, Fact("speed", "name")]


def test_a_world_model_that_began_with_padded_windows_keeps_them(tmp_path):
    name = next(name for name in METHODS if stored(name)["spec"]["action_group"])
    folder = shutil.copytree(RELEASE_5 / "bundles" / name, tmp_path / "bundle")
    old = stored(name)
    old["spec"]["action_offsets"] = [offset + 2 for offset in old["spec"]["action_offsets"]]
    (folder / "model.json").write_text(json.dumps(old))
    model = pfp.load(folder)
    assert "pads_actions" in model.description["unhashed"]

    columns = {key: np.zeros((30, 1)) for key in (*model.spec.keys, "action")}
    table = Table(columns, np.array([30]), {})
    kept, unpadded = (len(Windows(table, [0], spec)) for spec in (model.spec, replace(model.spec, pads_actions=False)))
    assert kept == unpadded + 1
