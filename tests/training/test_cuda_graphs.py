"""The recorded step, on a CPU. test_gpu.py and the contract suite run it on a real card."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from composer.algorithms import GradientClipping
from composer.callbacks import ActivationMonitor, SpeedMonitor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pfp.core.errors import PfpError
from pfp.models.flow.policy import FlowPolicy
from pfp.tensors.cuda_graphs import replaying
from pfp.training.callbacks import fast_pass
from pfp.training.config.recipe import MUON
from pfp.training.engine import graph_choice, parts
from pfp.training.engine.extras import Extras
from tests.commands import assert_same_run, last_state, metrics, settings, train, train_until_killed


class PretendGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operators on the recorded tensors, and runs no other Python."""

    def __init__(self):
        super().__init__()
        self._calls = []
        self._has_just_run = True  # Unlike a GPU, it computes while it records.

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **kwargs or {})
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a GPU cannot be waited for in a graph"
        if operator.namespace == "aten" and not operator.is_view:
            # Aliases, or autograd would see that something else holds each gradient, and copy it.
            outputs = [each.detach() if torch.is_tensor(each) else None for each in tree_leaves(results)]
            self._calls.append((operator, args, kwargs or {}, outputs))
        return results

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, outputs in () if self._has_just_run else self._calls:
            for output, result in zip(outputs, tree_leaves(operator(*args, **kwargs)), strict=True):
                if output is not None and output.data_ptr() != result.data_ptr():
                    output.copy_(result)
        self._has_just_run = False


@contextmanager
def pretend_graphs(free_bytes=10**9):
    nothing = (
        "Stream",
        "graph_pool_handle",
        "current_stream",
        "empty_cache",
        "get_sync_debug_mode",
        "set_sync_debug_mode",
    )
    with (
        mock.patch.object(graph_choice, "_obstacles", lambda *_: iter(())),
        mock.patch.multiple(
            torch.cuda,
            CUDAGraph=PretendGraph,
            graph=lambda graph, *_, **__: graph,
            device=nullcontext,
            stream=nullcontext,
            memory_reserved=lambda: 10**6,
            memory_allocated=lambda: 0,
            mem_get_info=lambda: (free_bytes, 10**10),
            **{name: mock.Mock() for name in nothing},
        ),
    ):
        yield


@pytest.fixture
def tiny(arm_data):
    return ["task=real", f"data_path={arm_data}", "max_duration=12ba", "save_interval=5ba", "denoiser.width=16"]


@pytest.mark.parametrize("variant", [["backbone.norm=batch"], ["optimizer._target_=torch.optim.SGD"]])
def test_replayed_steps_train_as_python_does_and_resume_exactly(tiny, tmp_path, variant):
    options = [*tiny, *variant, "grad_clip_norm=0.5"]
    with pretend_graphs():
        with mock.patch.object(FlowPolicy, "loss", autospec=True, side_effect=FlowPolicy.loss) as loss:
            replayed = train(tmp_path / "replayed", *options, "cuda_graphs=true")
        train_until_killed(tmp_path / "resumed", 7, *options, "cuda_graphs=true")
        assert_same_run(train(tmp_path / "resumed", *options, "cuda_graphs=true"), replayed)
    assert loss.call_count == 3

    plain = train(tmp_path / "plain", *options)
    assert metrics(replayed) == [pytest.approx(row, rel=1e-3) for row in metrics(plain)]
    groups = [next(iter(last_state(run)["optimizers"].values()))["param_groups"] for run in (replayed, plain)]
    assert groups[0] == groups[1]


def test_a_step_that_would_take_the_memory_for_validation_is_not_recorded(tiny, tmp_path, caplog):
    with pretend_graphs(free_bytes=1000):
        with pytest.raises(PfpError, match=r"cuda_graphs=true cannot be met: .* spare memory"):
            train(tmp_path / "insisting", *tiny, "cuda_graphs=true")
        with mock.patch.object(parts, "uses_cuda_graphs", return_value=True):
            run = train(tmp_path / "run", *tiny)
    assert "The step runs without CUDA graphs" in caplog.text
    assert metrics(run) == [pytest.approx(row, rel=1e-3) for row in metrics(train(tmp_path / "plain", *tiny))]


def choice(*overrides, precision="bf16", plugins=(), device="cuda", **extras):
    chosen = settings(f"optimizer._target_={MUON}", *overrides)
    return graph_choice.uses_cuda_graphs(chosen.step, torch.device(device), precision, Extras(**extras), plugins)


def test_one_gpu_takes_graphs_unasked_also_beside_what_only_watches():
    assert choice() and not choice(device="cpu") and not choice("cuda_graphs=false")
    assert choice("trainer.device_train_microbatch_size=8", callbacks={"speed": SpeedMonitor()})


@pytest.mark.parametrize(
    ("overrides", "circumstances", "cause"),
    [
        ([], {"precision": "fp16"}, "fp16"),
        (["trainer.device_train_microbatch_size=4"], {}, "microbatches"),
        (["trainer.device_train_microbatch_size=auto"], {}, "microbatches"),
        (["+trainer.compile_config={}"], {}, "compile_config"),
        (["log_wandb=true", "wandb.watch=true"], {}, "wandb.watch"),
        ([], {"algorithms": {"clip": GradientClipping("value", 1)}}, "algorithms.clip"),
    ],
)
def test_what_a_graph_cannot_do_is_logged_and_refused_if_graphs_were_asked_for(overrides, circumstances, cause, caplog):
    assert not choice(*overrides, **circumstances) and cause in caplog.text
    with pytest.raises(PfpError, match=cause):
        choice(*overrides, "cuda_graphs=true", **circumstances)


def test_a_users_optimizer_is_their_own_code_too():
    assert choice("optimizer._target_=torch.optim.SGD") and not choice("optimizer._target_=mine.Optimizer")


def test_several_ranks_and_other_devices_take_no_graphs():
    with mock.patch.object(graph_choice.dist, "get_world_size", return_value=2):
        assert not choice()
    with pytest.raises(PfpError, match="the device is cpu"):
        choice("cuda_graphs=true", device="cpu")


@pytest.mark.parametrize("users_code", [{"plugins": ["backbone/own"]}, {"callbacks": {"own": ActivationMonitor()}}])
def test_a_users_code_is_recorded_only_if_they_vouch_for_it(users_code, caplog):
    assert not choice(**users_code) and "cuda_graphs=true is faster" in caplog.text
    assert choice("cuda_graphs=true", **users_code)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.long
def test_the_whole_pass_compiles_without_a_break_and_only_for_training(tiny, tmp_path, precision):
    graphs = []
    real = torch.compile

    def compile_whole(function, **options):
        return real(function, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph, **options)

    options = [*tiny, "model=diffusion", "max_duration=3ba", f"precision={precision}"]
    torch.compiler.reset()
    with mock.patch.object(fast_pass.torch, "compile", compile_whole):
        compiled = train(tmp_path / "compiled", *options, "compile=true")
    assert len(graphs) == 2 and "erfinv" in graphs[0].code  # The pass with its noise, and the loss.
    assert metrics(compiled) == [pytest.approx(row, rel=1e-2) for row in metrics(train(tmp_path / "plain", *options))]


def test_a_replayed_network_answers_each_input_with_its_present_weights():
    network = torch.nn.Linear(3, 2)
    inputs = [torch.randn(size, 3) for size in (4, 4, 4, 2, 4, 2, 2)]
    with pretend_graphs(), replaying(network), torch.no_grad():
        answers = [network(values) for values in inputs]
        expected = [values @ network.weight.T + network.bias for values in inputs]
        network.bias += 1
        with mock.patch.object(torch.nn.functional, "linear", side_effect=AssertionError):
            torch.testing.assert_close(network(inputs[0]), expected[0] + 1)
        with torch.enable_grad():
            assert network(inputs[0]).requires_grad
    torch.testing.assert_close(answers, expected)
    assert "forward" not in vars(network)
