"""Each reader, against files that the format's own package or library wrote."""

import json
import os
import pickle
import shutil
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import zarr
from einops import rearrange

import pfp
from pfp.data.formats.video import read_frames
from tests import datasets
from tests.data.sampling.test_windows import everything, split

FIXTURES = Path(__file__).parents[2] / "fixtures"
LEROBOT = ["lerobot_v2.1_av1", "lerobot_v3.0_av1", "lerobot_v3.0_h264"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def whole(episodes, column):
    return np.concatenate([episodes.read(column, number) for number in range(len(episodes))])


def pictures(count, seed=0):
    return np.random.default_rng(seed).integers(0, 255, (count, 8, 10, 3), dtype=np.uint8)


@pytest.mark.parametrize("name", [*LEROBOT, "stable_worldmodel.h5"])
def test_we_read_what_the_formats_own_package_reads(name):
    episodes = pickle.loads(pickle.dumps(pfp.open_episodes(FIXTURES / name)))
    assert episodes.lengths.tolist() == [7, 5, 9]
    for column, expected in np.load(FIXTURES / f"{name.removesuffix('.h5')}.npz").items():
        np.testing.assert_array_equal(whole(episodes, column), expected)
        np.testing.assert_array_equal(episodes.read(column, 2, 3, 6), expected[15:18])


def test_a_blank_last_action_is_padding():
    actions = everything(split(FIXTURES / "stable_worldmodel.h5", train_fraction=1).train)["action"]
    np.testing.assert_array_equal(actions[6, 0], actions[5, 0])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.unlink, "is missing"),
        (lambda file: file.write_bytes(LFS_POINTER), "is a Git LFS pointer"),
        (lambda file: os.truncate(file, file.stat().st_size // 2), "may be cut off"),
    ],
)
@pytest.mark.parametrize(("suffix", "column"), [("mp4", "observation.images.video"), ("parquet", "action")])
def test_a_broken_lerobot_file_is_named(tmp_path, suffix, column, damage, message):
    path = shutil.copytree(FIXTURES / "lerobot_v2.1_av1", tmp_path / "data")
    damage(next(path.rglob(f"episode_000001.{suffix}")))
    with pytest.raises(pfp.PfpError, match=f"'{column}' of episode 1 cannot be read: .*000001.{suffix} {message}"):
        split(path, obs_mode="rgb")
    if suffix == "mp4":
        assert split(path, obs_mode="state").train.n_episodes == 2


def test_lerobot_lengths_that_disagree_are_refused(tmp_path):
    path = shutil.copytree(FIXTURES / "lerobot_v2.1_av1", tmp_path / "data")
    listing = path / "meta/episodes.jsonl"
    listing.write_text(listing.read_text().replace('"length": 5', '"length": 4'))
    with pytest.raises(pfp.PfpError, match=r"episode 1 has 5 rows .* says 4"):
        split(path)


def test_a_real_lerobot_dataset_with_wrong_declarations(real_data):
    episodes = pfp.open_episodes(real_data / "gr00t_picknplace")
    assert (episodes.lengths.sum(), list(episodes.unreadable)) == (2096, ["observation.images.egoview"])
    with av.open(str(next(episodes.path.rglob("episode_000004.mp4")))) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    np.testing.assert_array_equal(episodes.read("observation.images.ego_view", 4, 300), frames[300:])


def write_robomimic(path, numbers=(0, 2, 10), **attributes):
    env_args = json.dumps({"env_kwargs": {"control_freq": 20}})
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs.update({"env_args": env_args, **attributes})
        for number in numbers:
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["num_samples"] = 4
            demo["actions"] = np.full((4, 7), float(number))
            demo["states"] = np.zeros((4, 30))
            for key, size in {"robot0_eef_pos": 3, "robot0_joint_vel": 7, "object": 10}.items():
                demo[f"obs/{key}"] = np.ones((4, size))
                demo[f"next_obs/{key}"] = np.ones((4, size))
            demo["obs/agentview_image"] = pictures(4, number)
        file["mask/train"] = np.array([b"demo_10", b"demo_0"])
        file["mask/valid"] = np.array([b"demo_2"])
    return path


def test_robomimic_order_filter_keys_and_default_inputs(tmp_path):
    path = write_robomimic(tmp_path / "low_dim.hdf5")
    episodes = pfp.open_episodes(path)
    assert (whole(episodes, "action")[::4, 0].tolist(), episodes.metadata["control_hz"]) == ([0, 2, 10], 20)
    np.testing.assert_array_equal(episodes.read("agentview_image", 2), pictures(4, 10))
    data = split(path, filter_key="train", valid_filter_key="valid")
    assert [everything(side)["action"][::4, 0, 0].tolist() for side in (data.train, data.valid)] == [[0, 10], [2]]
    assert data.train.parts[0].spec.keys == ("robot0_eef_pos", "agentview_image")
    assert split(path, obs_mode="state").train.parts[0].spec.keys == ("robot0_eef_pos", "object")
    with pytest.raises(pfp.PfpError, match="Did you mean 'train'"):
        pfp.open_episodes(path, filter_key="trian")


def test_a_folder_of_libero_tasks_comes_upright(tmp_path):
    for name, numbers in {"b_demo.hdf5": [1], "a_demo.hdf5": [5, 3]}.items():
        write_robomimic(tmp_path / name, numbers, macros_image_convention="opengl", problem_info="{}")
    episodes = pfp.open_episodes(tmp_path)
    assert (episodes.format_name, whole(episodes, "action")[::4, 0].tolist()) == ("LIBERO", [3, 5, 1])
    np.testing.assert_array_equal(episodes.read("agentview_image", 2), pictures(4, 1)[:, ::-1])
    unflipped = pfp.open_episodes(tmp_path, flip_images=False)
    np.testing.assert_array_equal(unflipped.read("agentview_image", 2), pictures(4, 1))


def test_broken_robomimic_files_are_named(tmp_path):
    path = write_robomimic(tmp_path / "demo.hdf5")
    with h5py.File(path, "a") as file:
        del file["data/demo_10/obs/object"], file["data/demo_2/obs/agentview_image"]
        file["data/demo_10/obs/object"] = np.ones((3, 10))
    with pytest.raises(pfp.PfpError, match=r"demo.hdf5: column 'object' of episode 10 \(demo_10\) has 3 steps"):
        split(path, obs_mode="state")
    (tmp_path / "cut.hdf5").write_bytes(path.read_bytes()[:3000])
    (tmp_path / "lfs.hdf5").write_bytes(LFS_POINTER)
    for name, message in [("cut.hdf5", "may be cut off"), ("lfs.hdf5", "is a Git LFS pointer")]:
        with pytest.raises(pfp.PfpError, match=f"{name} {message}"):
            pfp.open_episodes(tmp_path / name)


def test_a_raw_robosuite_file_is_told_what_it_lacks(real_data):
    with pytest.raises(pfp.PfpError, match="no obs/ group and no env_args"):
        pfp.open_episodes(real_data / "robosuite_raw/demo.hdf5")


@pytest.mark.parametrize("with_folder", [False, True])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zipped_zarr(tmp_path, zarr_format, with_folder):
    path = datasets.write(tmp_path / "a.zarr", datasets.arm_episodes(), zarr_format)
    if with_folder:
        zipped = shutil.make_archive(path, "zip", root_dir=tmp_path, base_dir=path.name)
    else:
        zipped = shutil.make_archive(path, "zip", root_dir=path)
    assert split(Path(zipped)).fingerprint == split(path).fingerprint


@pytest.mark.parametrize("codec", ["Jpegxl", "Jpeg2k"])
def test_umis_names_and_image_codecs(tmp_path, codec):
    import imagecodecs.numcodecs

    imagecodecs.numcodecs.register_codecs(verbose=False)
    sizes = {"robot0_eef_pos": 3, "robot0_eef_rot_axis_angle": 3, "robot0_gripper_width": 1}
    episode = {key: np.random.default_rng(size).normal(size=(6, size)) for key, size in sizes.items()}
    path = datasets.write(tmp_path / "umi.zarr", [episode])
    compressor = getattr(imagecodecs.numcodecs, codec)()
    zarr.open_group(path).create_array(
        "data/camera0_rgb", data=pictures(6), chunks=(1, 8, 10, 3), compressors=compressor
    )
    windows = split(Path(shutil.make_archive(path, "zip", path)), obs_mode="rgb").train
    np.testing.assert_array_equal(everything(windows)["obs/camera0_rgb"][:, -1], pictures(6))
    np.testing.assert_array_equal(everything(windows)["action"][0, 0], np.hstack(list(episode.values()))[1].astype("f"))
    assert windows.parts[0].spec.action_layout.words() == ["position:3", "axis_angle:3", "gripper:1"]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_missing_chunk_is_refused_only_where_it_is_used(tmp_path, zarr_format):
    episodes = [{**episode, "extra": episode["state"]} for episode in datasets.numbered_episodes([16, 16])]
    path = datasets.write(tmp_path / "a", episodes, zarr_format)
    chunk = "1.0" if zarr_format == 2 else "c/1/0"
    (path / "data/extra" / chunk).unlink()
    assert len(split(path, train_fraction=1).train) == 32
    (path / "data/action" / chunk).unlink()
    assert not everything(split(path, train_fraction=1, allow_missing_chunks=True).train)["action"][16:].any()
    with pytest.raises(
        pfp.PfpError, match=r"'action' of episode 1 lacks the chunk .*dataset.allow_missing_chunks=true"
    ):
        split(path)


def test_a_zarr_column_that_cannot_be_opened_blocks_no_other_and_is_never_unpickled(tmp_path):
    episodes = datasets.numbered_episodes([4, 4])
    for episode in episodes:
        episode.update(odd=episode["state"], pickled=episode["state"])
    path = datasets.write(tmp_path / "a", episodes)
    for name, codec in (("odd", "unheard_of"), ("pickled", "pickle")):
        file = path / "data" / name / ".zarray"
        file.write_text(json.dumps({**json.loads(file.read_text()), "compressor": {"id": codec}}))
    assert split(path).train.n_episodes == 1
    with pytest.raises(pfp.PfpError, match="pickled objects"):
        pfp.open_episodes(path).read("pickled", 0)


def write_padded(folder, lengths=(4, 6)):
    (folder / "obses").mkdir(parents=True)
    states = torch.arange(2 * 6 * 4, dtype=torch.float64).reshape(2, 4, 6).transpose(1, 2)  # Not contiguous.
    torch.save(states, folder / "states.pth")
    torch.save(states[..., 2:].float(), folder / "actions.pth")
    torch.save(torch.tensor(lengths), folder / "seq_lengths.pth")
    return np.concatenate([states[0, :4], states[1]])


@pytest.mark.parametrize("stored_as", ["tensor", "channels first", "numpy", "folder"])
def test_dino_wm_and_patch_policy_tensors(tmp_path, stored_as):
    states = write_padded(tmp_path)
    for number, frames in enumerate(torch.from_numpy(pictures(12)).split(6)):
        file = tmp_path / (f"{number:06d}/obses.pth" if stored_as == "folder" else f"obses/episode_{number:03d}.pth")
        file.parent.mkdir(exist_ok=True)
        if stored_as == "channels first":
            frames = rearrange(frames, "step h w c -> step c h w").float()
        elif stored_as == "numpy":
            frames = frames.numpy()
        torch.save(frames, file)
    batch = everything(split(tmp_path, obs_mode="rgb", train_fraction=1).train)
    np.testing.assert_array_equal(batch["obs/state"][:, -1], states)
    np.testing.assert_array_equal(batch["action"][:, 0], states[:, 2:])
    np.testing.assert_array_equal(batch["obs/pixels"][:, -1], np.delete(pictures(12), [4, 5], axis=0))


def test_a_tensor_folder_names_the_file_that_it_lacks(tmp_path):
    write_padded(tmp_path)
    (tmp_path / "000000").mkdir()
    torch.save(torch.from_numpy(pictures(6)), tmp_path / "000000/obses.pth")
    with pytest.raises(pfp.PfpError, match=r"000001/obses\.pth is missing"):
        pfp.open_episodes(tmp_path).read("pixels", 1)

    (tmp_path / "seq_lengths.pth").unlink()
    assert pfp.open_episodes(tmp_path).lengths.tolist() == [6, 6]
    for name in ("states.pth", "actions.pth"):
        steps = torch.load(tmp_path / name)
        steps[1, 4:] = 0
        torch.save(steps, tmp_path / name)
    with pytest.raises(pfp.PfpError, match=r"episode 1 is padded with zeros.*seq_lengths"):
        pfp.open_episodes(tmp_path)


def test_dino_wms_pusht_with_videos_and_a_val_folder(tmp_path):
    video = next((FIXTURES / "lerobot_v2.1_av1").rglob("episode_000000.mp4"))
    for side in (tmp_path / "train", tmp_path / "val"):
        write_padded(side)
        (side / "seq_lengths.pth").unlink()
        (side / "seq_lengths.pkl").write_bytes(pickle.dumps([np.int64(4), 6]))
        (side / "actions.pth").rename(side / "abs_actions.pth")
        torch.save(torch.zeros(2, 6, 2), side / "rel_actions.pth")
        for number in range(2):
            shutil.copy(video, side / f"obses/episode_{number:03d}.mp4")
    batch = everything(split(tmp_path, obs_mode="rgb", validate_on_seen=True).valid)
    frames = np.load(FIXTURES / "lerobot_v2.1_av1.npz")["observation.images.video"]
    np.testing.assert_array_equal(batch["obs/pixels"][4:, -1], frames[:6])
    assert batch["action"].all()
    relative = everything(split(tmp_path, columns={"action": "rel_actions"}, validate_on_seen=True).valid)
    assert not relative["action"].any()


def test_patch_policys_block_pushing_and_libero_folders(tmp_path):
    (tmp_path / "push/obs_multiview").mkdir(parents=True)
    arrays = {"observations": np.ones((1, 5, 16)), "actions": np.ones((1, 5, 2)), "masks": [[1.0, 1, 1, 0, 0]]}
    for name, array in arrays.items():
        np.save(tmp_path / f"push/multimodal_push_{name}.npy", array)
    views = rearrange(pictures(6), "(step cam) h w c -> step cam h w c", cam=2)
    torch.save(torch.from_numpy(views), tmp_path / "push/obs_multiview/000.pth")
    assert everything(split(tmp_path / "push", obs_mode="rgb").train)["obs/pixels"].shape == (3, 2, 2, 8, 10, 3)

    for number in (10, 9):
        demo = tmp_path / f"libero/libero_goal/open_drawer/demo_{number}"
        demo.mkdir(parents=True)
        np.save(demo / "actions.npy", np.ones((number, 7)))
        np.save(demo / "robot0_eef.npy", np.ones((number, 7)))
        torch.save(torch.from_numpy(pictures(number)), demo / "agentview_image.pth")
    windows = split(tmp_path / "libero", obs_mode="rgb").train.parts[0]
    assert (windows.table.lengths.tolist(), windows.spec.keys) == ([9, 10], ("robot0_eef", "agentview_image"))


@pytest.mark.parametrize("name", ["actions.pth", "seq_lengths.pkl"])
def test_pickled_code_is_not_run(tmp_path, name):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_padded(tmp_path)
    (tmp_path / "seq_lengths.pth").unlink()
    if name.endswith("pth"):
        torch.save(MakesFolder(), tmp_path / name)
    else:
        (tmp_path / name).write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(pfp.PfpError, match=f"{name} holds a pickled .*mkdir"):
        pfp.open_episodes(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("codec", "options"),
    [("mpeg4", {"bf": "2", "g": "6"}), ("libx264", {"x264-params": "open-gop=1:keyint=6:scenecut=0"})],
)
def test_any_step_of_a_video_with_b_frames(tmp_path, codec, options):
    with av.open(str(tmp_path / "a.mp4"), "w") as video:
        stream = video.add_stream(codec, 10, options, width=64, height=64)
        for step in range(30):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((64, 64, 3), 8 * step, np.uint8), "rgb24")))
        video.mux(stream.encode())
    with av.open(str(tmp_path / "a.mp4")) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    np.testing.assert_array_equal([read_frames(tmp_path / "a.mp4", step, step + 1)[0] for step in range(30)], frames)


def test_lerobot_frames_follow_trimmed_rows_and_never_run_into_the_next_episode(tmp_path):
    camera = "observation.images.video"
    path = shutil.copytree(FIXTURES / "lerobot_v2.1_av1", tmp_path / "v2")
    frames = pfp.open_episodes(path).read(camera, 1)
    table = next(path.rglob("episode_000001.parquet"))
    pq.write_table(pq.read_table(table).slice(2), table)
    listing = path / "meta/episodes.jsonl"
    listing.write_text(listing.read_text().replace('"length": 5', '"length": 3'))
    np.testing.assert_array_equal(pfp.open_episodes(path).read(camera, 1), frames[2:])

    listing = next(shutil.copytree(FIXTURES / "lerobot_v3.0_av1", tmp_path / "v3").glob("meta/episodes/*/*.parquet"))
    rows = pq.read_table(listing).to_pylist()
    rows[1][f"videos/{camera}/to_timestamp"] -= 0.2
    pq.write_table(pa.Table.from_pylist(rows), listing)
    with pytest.raises(pfp.PfpError, match="episode 1 has video for 3 of its 5 steps"):
        pfp.open_episodes(tmp_path / "v3").read(camera, 1)


def test_robomimics_odd_columns_spoil_no_other(tmp_path):
    for name, size in (("a.hdf5", 47), ("b.hdf5", 123)):
        with h5py.File(write_robomimic(tmp_path / name, [2]), "a") as file:
            del file["data/demo_2/states"]
            file["data/demo_2/states"] = np.ones((4, size))
            file["data/demo_2/obs/action"] = np.zeros((4, 7))
    episodes = pfp.open_episodes(tmp_path)
    assert list(episodes.unreadable) == ["states"]
    assert (episodes.read("action", 1).max(), episodes.read("obs/action", 1).max()) == (2, 0)


def test_another_writers_zarr_attributes_are_not_taken_for_ours(tmp_path):
    path = datasets.write(tmp_path / "a", datasets.numbered_episodes([4, 4]))
    zarr.open_group(path).attrs.update(task={"name": "pick"}, control_hz="fast")
    assert split(path).train.parts[0].spec.control_hz is None
