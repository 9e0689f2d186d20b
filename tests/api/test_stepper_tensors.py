"""A Stepper on PyTorch tensors, which autograd watches."""

import numpy as np
import pytest

import sgmc

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    "form", [lambda w: w, lambda w: [w], lambda w: {"w": w}, lambda w: iter([w])]
)
def test_a_backward_pass_through_values_from_before_a_step_raises(form):
    stepper, w = sgmc.Stepper(sgmc.SGLD(0.01), seed=0), torch.ones(3, requires_grad=True)
    for _ in range(2):
        loss = (w * w).sum()
        stepper.step(form(w), form(torch.ones(3)))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_refused_step_leaves_the_graph_valid_and_dlpack_is_not_needed(monkeypatch):
    monkeypatch.delattr(np, "from_dlpack")
    stepper, w = sgmc.Stepper(sgmc.SGLD(0.01), seed=0), torch.ones(3, requires_grad=True)
    loss = (w * w).sum()
    with pytest.raises(ValueError, match="nan"):
        stepper.step(w, torch.full((3,), np.nan))
    loss.backward()
    stepper.step(w, w.grad)
    assert (w != 1).all()
    with torch.inference_mode():
        frozen = torch.ones(3)
    stepper.step(frozen, w.grad)
    assert (frozen != 1).all()
