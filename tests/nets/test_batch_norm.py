import torch
from torch import distributed

from pfp.nets.batch_norm import BatchNorm


def test_over_one_rank_it_is_torchs(tmp_path):
    """test_launcher.py compares two ranks with one."""
    torch.manual_seed(0)
    joined = BatchNorm(5)
    usual = torch.nn.BatchNorm1d(5)
    joined.joins_ranks = True
    for parameter in usual.parameters():
        torch.nn.init.normal_(parameter)
    joined.load_state_dict(usual.state_dict())
    rows = (3 + 2 * torch.randn(40, 5)).requires_grad_()

    def outcome(layer):
        output = layer(rows)
        return output, torch.autograd.grad(output.sin().sum(), [rows, *layer.parameters()]), layer.state_dict()

    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        torch.testing.assert_close(outcome(joined), outcome(usual), atol=1e-4, rtol=1e-4)
    finally:
        distributed.destroy_process_group()
