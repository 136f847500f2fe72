"""Muon, against torch's own and against the singular value decomposition."""

from copy import deepcopy

import pytest
import torch

from pfp.training.muon import Muon, orthogonalize


def stepped(optimizer, parameters, steps, first=0):
    for step in range(first, first + steps):
        generator = torch.Generator().manual_seed(step)
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.numel(), generator=generator).reshape(parameter.shape)
        optimizer.step()
    return parameters


def ones(*shapes):
    return [torch.nn.Parameter(torch.ones(shape)) for shape in shapes]


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
@pytest.mark.parametrize("in_bf16", [False, True])
def test_matrices_and_convolutions_move_as_with_torchs_muon(monkeypatch, in_bf16):
    monkeypatch.setattr("pfp.training.muon.has_bf16", lambda device: in_bf16)
    weights = ones((16, 40), (16, 40), (48, 20), (16, 4, 3, 3))
    references = ones((16, 40), (16, 40), (48, 20), (16, 36))
    settings = {"lr": 0.1, "weight_decay": 0.1, "ns_steps": 3, "momentum": 0.8}
    stepped(Muon(weights, **settings), weights, 4)
    stepped(torch.optim.Muon(references, adjust_lr_fn="match_rms_adamw", **settings), references, 4)
    for weight, reference in zip(weights, references, strict=True):
        assert reference.std() > 0.04
        torch.testing.assert_close(weight.flatten(1), reference, atol=0.005, rtol=0)


def test_vectors_and_thin_matrices_move_as_with_adamw():
    weights = ones((40,), (3, 40), (16, 16))
    references = deepcopy(weights)
    stepped(Muon(weights, lr=0.1, weight_decay=0.1), weights, 3)
    stepped(torch.optim.AdamW(references, lr=0.1, weight_decay=0.1), references, 3)
    torch.testing.assert_close(weights[:2], references[:2])
    assert not torch.allclose(weights[2], references[2], atol=0.01) and weights[2].grad is not None


def test_it_continues_exactly_from_its_state():
    whole = ones((16, 20), (5,))
    halves = deepcopy(whole)
    stepped(Muon(whole), whole, 4)
    first = Muon(halves)
    stepped(first, halves, 2)
    second = Muon(halves)
    second.load_state_dict(deepcopy(first.state_dict()))
    torch.testing.assert_close(stepped(second, halves, 2, first=2), whole, atol=0, rtol=0)


def test_a_loss_scaler_unscales_its_gradients_and_skips_an_overflow():
    plain = ones((16, 20), (5,))
    scaled = deepcopy(plain)
    stepped(Muon(plain, eps=1.0), plain, 1)
    optimizer = Muon(scaled, eps=1.0)
    scaler = torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale(
            sum(factor * (weight * reference.grad).sum() for weight, reference in zip(scaled, plain, strict=True))
        ).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(scaled, plain)


def test_the_iteration_evens_out_the_singular_values_and_leaves_zero_alone():
    matrix = torch.diag(torch.logspace(0, -1.5, 16))[None]
    values = torch.linalg.svdvals(orthogonalize(matrix, 5).float())
    assert 0.6 < values.min() < values.max() < 1.3
    assert not orthogonalize(torch.zeros(1, 16, 16), 5).any()
