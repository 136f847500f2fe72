"""Instructions, from each format to each way of running a policy."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import pfp
from pfp.data.instructions import read_instructions
from pfp.data.writing.writer import ZarrWriter
from pfp.deploy.export import export
from pfp.processing import language
from pfp.testing.model import synthetic_episodes
from tests import datasets
from tests.commands import command, prepared, train
from tests.data.formats.test_formats import write_robomimic
from tests.deploy.test_server import serving
from tests.models import test_contract

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning", "ignore::DeprecationWarning")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "go", "left", "right", "please", "up"]
MOVES = {"go left": -1.0, "go right": 1.0}
AT_REST = {"state": np.zeros(2, np.float32)}


def save_text_model(folder, seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **sizes)).eval()
    model.save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, model_max_length=8).save_pretrained(folder)
    language._text_model.cache_clear()
    return model


def write(path, episodes, sentences):
    writer = ZarrWriter.create(path, {})
    for episode in episodes:
        writer.add_episode(episode)
    writer.describe_episodes([{"instruction": sentence} for sentence in sentences])
    return path


def write_moves(path, moves):
    """The state says nothing of which way to go."""
    generator = np.random.default_rng(0)
    sentences = list(moves) * 4
    episodes = [
        {"state": generator.normal(size=(12, 2)), "action": generator.normal(moves[sentence], 0.05, (12, 1))}
        for sentence in sentences
    ]
    return write(path, episodes, sentences)


def options_for(folder, data="data"):
    return ["task=real", f"data_path={folder / data}", "backbone=state", "denoiser.width=32", "model.prediction=target"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    save_text_model(folder / "text")
    write_moves(folder / "data", MOVES)
    brief = ["max_duration=120ba", "optimizer.lr=1e-2", "validation.interval=1dur", "save_interval=1dur"]
    train(folder / "run", *options_for(folder), f"language.encoder={folder / 'text'}", "language.noise=0.5", *brief)
    return folder


def move_of(model, instruction):
    robot = pfp.Controller(model)
    robot.reset(instruction=instruction)
    return robot.act(AT_REST).item()


def test_it_does_as_it_is_told_also_in_other_words(folder):
    model = pfp.load(folder / "run")
    for sentence, move in MOVES.items():
        assert move_of(model, sentence) == pytest.approx(move, abs=0.3)
        assert move_of(model, f" {sentence}\n") == move_of(model, sentence)
        assert move_of(model, f"{sentence} please") * move > 0


def test_a_sentence_unlike_all_that_were_trained_on_is_refused(folder, tmp_path):
    model = pfp.load(folder / "run")
    robot = pfp.Controller(model)
    robot.reset(instruction="go left")
    for give in (robot.instruct, lambda sentence: robot.reset(instruction=sentence)):
        with pytest.raises(pfp.PfpError, match=r"'please up up' is unlike all.*nearest is 'go "):
            give("please up up")
    assert robot.act(AT_REST) < 0
    with pytest.warns(pfp.RangeWarning, match="unlike all"):
        pfp.Controller(model, guard=False).reset(instruction="please up up")

    with pytest.raises(pfp.PfpError, match="'please up up' is unlike all"):
        export(model, tmp_path / "a.onnx", 1e-3, instructions=["please up up"])
    export(model, tmp_path / "a.onnx", 1e-3, instructions=["go left  please"])
    exported = pfp.ExportedController(tmp_path / "a.onnx")
    exported.reset(instruction="go left please")
    assert exported.act(AT_REST).item() == pytest.approx(move_of(model, "go left please"), abs=1e-4)
    with pytest.raises(Exception, match="obs/instruction is unlike every sentence"):
        run_bare_graph(tmp_path / "a.onnx", -model.preprocessor.language.vector_of("go left please"))


def run_bare_graph(file, vector):
    session = onnxruntime.InferenceSession(file)
    inputs = {port.name: np.zeros((1, *port.shape[1:]), np.float32) for port in session.get_inputs()}
    return session.run(None, inputs | {"obs/instruction": vector[None, None]})


def test_a_vector_is_the_normalised_mean_of_the_tokens(tmp_path):
    text_model = save_text_model(tmp_path)
    mean = text_model(torch.tensor([[2, 5, 6, 3]])).last_hidden_state[0].mean(dim=0).detach()
    vocabulary = language.vocabulary_for(str(tmp_path), ["go right please", "go left", "go left"])
    assert vocabulary.sentences == ("go left", "go right please")
    np.testing.assert_allclose(vocabulary.vectors[0], mean / mean.norm(), atol=1e-6)
    with pytest.raises(pfp.PfpError, match="reads 8 tokens"):
        language.vocabulary_for(str(tmp_path), ["go " * 7])
    save_text_model(tmp_path, seed=1)
    with pytest.raises(pfp.PfpError, match="its vectors differ"):
        language.vocabulary_for(str(tmp_path), ["go up"], vocabulary)


def test_sentences_that_the_text_model_reads_alike_are_refused(folder):
    encoder = str(folder / "text")
    for pair in (["go north", "go south"], ["go 杯", "go 碗子"], ["go up", "go úp"]):
        with pytest.raises(pfp.PfpError, match=r"cannot tell 'go .*' from 'go .*language\.encoder=one_hot"):
            language.vocabulary_for(encoder, pair)
        assert language.vocabulary_for("one_hot", pair).size == 2
    known = language.vocabulary_for(encoder, ["go north", "go left", "Go Left"])
    assert language.vocabulary_for(encoder, ["GO NORTH"], known).sentences[-1] == "GO NORTH"
    with pytest.raises(pfp.PfpError, match="cannot tell 'go south' from 'go north'"):
        language.vocabulary_for(encoder, ["go south"], known)
    with pytest.raises(pfp.PfpError, match="knows no word of '向左'"):
        move_of(pfp.load(folder / "run"), "向左")


def test_a_bundle_that_left_its_text_model_behind_knows_its_own_sentences(folder, tmp_path):
    model = pfp.load(shutil.copytree(folder / "run/final", tmp_path / "bundle"))
    assert str(folder) not in (tmp_path / "bundle/model.json").read_text()
    assert move_of(model, "go left") == move_of(pfp.load(folder / "run"), "go left")
    with pytest.raises(pfp.PfpError, match="not trained on 'go up'"):
        move_of(model, "go up")


def test_a_missing_instruction_is_an_error(folder, arm_run, arm_data, tmp_path):
    robot = pfp.Controller(pfp.load(folder / "run"))
    robot.reset(instruction="go left")
    for nothing in ("", "  ", 3, ["go left"]):
        with pytest.raises(pfp.PfpError, match="must be a sentence"):
            robot.reset(instruction=nothing)
    assert robot.act(AT_REST) < 0
    robot.reset()
    with pytest.raises(pfp.PfpError, match=r"reset\(instruction"):
        robot.act(AT_REST)
    with pytest.raises(pfp.PfpError, match="trained without language"):
        pfp.Controller(pfp.load(arm_run)).reset(instruction="go left")

    with_a_gap = write(tmp_path / "gap", datasets.arm_episodes(3), ["go", "go", ""])
    for data, episode in ((arm_data, 0), (with_a_gap, 2)):
        with pytest.raises(pfp.PfpError, match=f"episode {episode} lacks an instruction"):
            prepared(["task=real", f"data_path={data}", "language.encoder=one_hot"])


def test_the_server_takes_an_instruction_or_a_prompt_and_keeps_it_for_the_episode(folder):
    with serving(pfp.load(folder / "run", settings={"n_action_steps": 1})) as port:

        def move(**message):
            return client.infer({**AT_REST, **message})["actions"].item()

        client = WebsocketClientPolicy("127.0.0.1", port)
        assert move(instruction="go left") < 0 and move() < 0
        with pytest.raises(RuntimeError, match="outside the training range"):
            move(instruction="go right", state=np.full(2, 1e6))
        assert move() < 0 < move(prompt="go right")
        with pytest.raises(RuntimeError, match="follows instructions"):
            move(reset=True)
        client._ws.close()


def test_an_export_takes_its_sentences_and_refuses_zeros(folder, tmp_path):
    export(pfp.load(folder / "run"), tmp_path / "policy.onnx", tolerance=1e-3, guard=False)
    robot = pfp.ExportedController(tmp_path / "policy.onnx")
    with pytest.raises(ValueError, match="follows instructions"):
        robot.act(AT_REST)
    for sentence, move in MOVES.items():
        robot.reset(instruction=sentence)
        assert robot.act(AT_REST).item() == pytest.approx(move, abs=0.3)
    with pytest.raises(pfp.PfpError, match=r"lacks the sentence 'go lefd'\. Did you mean 'go left'.*instructions="):
        robot.instruct("go lefd")
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument, match="vector of a sentence"):
        run_bare_graph(tmp_path / "policy.onnx", np.zeros(32, np.float32))


def test_new_sentences_are_evaluated_on_and_fine_tuned_on_but_change_no_stopped_run(folder, tmp_path, capsys):
    write_moves(tmp_path / "data", {"go up": 0.5})
    assert (
        command(
            capsys,
            "eval",
            f"checkpoint={folder / 'run'}",
            f"data_path={tmp_path / 'data'}",
            f"out={tmp_path / 'out'}",
            "dataset.max_episodes=1",
        ).code
        == 0
    )
    tuning = ["task=real", f"data_path={tmp_path / 'data'}", f"load_path={folder / 'run'}"]
    tuned = [f"ckpt_dir={tmp_path}", "run_name=tuned", *tuning]
    assert command(capsys, "train", *tuned, "max_duration=2ba").code == 0
    assert pfp.load(tmp_path / "tuned").spec.language.sentences == (*MOVES, "go up")

    ZarrWriter(tmp_path / "data").describe_episodes([{"instruction": "go left"}] * 4)
    assert command(capsys, "train", *tuned, "max_duration=4ba").code != 0


@pytest.mark.parametrize("variant", ["DP3", "VQBeTWithSharedOffsets", "GR1", "UWM"])
def test_every_kind_of_policy_reads_it(variant, tmp_path):
    data = write(tmp_path / "data", synthetic_episodes(), list(MOVES) * 3)
    overrides = getattr(test_contract, f"Test{variant}").overrides
    model, batch = prepared(["task=real", f"data_path={data}", *overrides, "language.encoder=one_hot"])
    for parameter in model.parameters():  # Some layers start at zero.
        parameter.data += 0.02 * torch.randn_like(parameter)
    model.loss(model(batch), batch)["total"].backward()
    assert model.preprocessor.language.projection.weight.grad.abs().sum() > 0


def test_lerobots_tasks_are_read_by_step_also_from_a_copy(capsys, tmp_path, real_data):
    source = real_data / "gr00t_picknplace"
    command(capsys, "convert", f"data_path={source}", f"out={tmp_path}/copy.zarr", "keep=[action,task_index]")
    for path in (source, tmp_path / "copy.zarr"):
        assert set(read_instructions(pfp.open_episodes(path), 2)) == {
            "pick the meat from the counter and place it in the plate"
        }


def test_liberos_files_and_a_column_of_text_are_read(tmp_path):
    (tmp_path / "libero").mkdir()
    for name, sentence in {"a": '"open it"', "b": "shut it"}.items():
        problem_info = json.dumps({"language_instruction": sentence})
        write_robomimic(tmp_path / f"libero/{name}.hdf5", [0], problem_info=problem_info)
    both = pfp.open_episodes(tmp_path / "libero")
    assert [read_instructions(both, episode)[0] for episode in (0, 1)] == ["open it", "shut it"]
    assert read_instructions(pfp.open_episodes(tmp_path / "libero/b.hdf5"), 0)[0] == "shut it"

    episode = {"action": np.zeros(2), "instruction": np.array(["öffne  sie", "shut it"], object)}
    ZarrWriter.create(tmp_path / "text", {}).add_episode(episode)
    assert read_instructions(pfp.open_episodes(tmp_path / "text"), 0) == ["öffne sie", "shut it"]
