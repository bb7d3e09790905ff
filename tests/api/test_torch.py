from typing import NamedTuple

import numpy as np
import pytest
from support.against_python import assert_not_compiled

import satgrad as sg

torch = pytest.importorskip("torch")


class Weights(NamedTuple):
    gain: float
    count: int


def filtered(x, weights, *, shift):
    for i in range(1, weights.count):
        x[i] += weights.gain * np.sin(x[i - 1])
    return {"signal": x, "energy": x[-1] * shift, "count": weights.count, "label": "text"}


def tensor(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype, requires_grad=True)


def test_gradcheck_with_structures_keywords_and_a_function_that_writes():
    def outputs(x, gain, shift):
        result = sg.to_torch(filtered)(x, Weights(gain, 3), shift=shift)
        assert result["count"] == 3 and result["label"] == "text"
        return result["signal"], result["energy"]

    x = tensor([0.3, -0.4, 0.9])
    assert torch.autograd.gradcheck(outputs, (x, tensor(0.7), tensor(1.5)), check_forward_ad=True)
    assert x.tolist() == [0.3, -0.4, 0.9]


def waves(x, data):
    return np.sin(x * data)


def test_second_derivatives_and_function_transforms():
    data, x = np.array([2.0, 3.0]), tensor([0.3, -0.4])
    ours, theirs = lambda x: sg.to_torch(waves)(x, data), lambda x: torch.sin(x * torch.tensor(data))
    assert torch.autograd.gradgradcheck(ours, (x,))
    torch.testing.assert_close(torch.func.jacrev(ours)(x), torch.func.jacrev(theirs)(x))
    batch = torch.stack([x, 2 * x, -x], dim=1)
    found, expected = (
        torch.autograd.grad(torch.vmap(f, 1)(batch).prod(), x, retain_graph=True) for f in (ours, theirs)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.compiled
def test_a_gradient_has_the_dtype_of_its_tensor_and_the_data_of_its_forward_sweep():
    data, x = np.array([2.0, 3.0], np.float32), tensor([0.0, 0.0], torch.float32)
    y = sg.to_torch(waves)(x, data)
    data[:] = 0
    y.sum().backward()
    assert y.dtype == x.grad.dtype == torch.float32 and x.grad.tolist() == [2.0, 3.0]


def test_refusals():
    with pytest.raises(sg.UnsupportedError, match="draw the numbers first"):
        sg.to_torch(lambda x, rng: x * rng.random())(tensor(1.0), np.random.default_rng(0))
    with pytest.raises(sg.UnsupportedError, match="to_torch"):
        sg.grad(lambda x: waves(x, 1.0).sum())(tensor([1.0]))
    assert_not_compiled(waves, tensor([1.0]), 1.0, cause="to_torch")


def test_vectorized_jacobians_and_hessians():
    x, functional = tensor([0.3, -0.4]), torch.autograd.functional

    def use(f):
        jacobian = functional.jacobian(f, (x, x[0]), vectorize=True, create_graph=True)
        return (
            functional.jacobian(f, (x, x[0]), vectorize=True),
            functional.jacobian(f, (x, x[0]), vectorize=True, strategy="forward-mode"),
            torch.autograd.grad(jacobian[0].square().sum(), x),
            functional.hessian(lambda x: f(x, x[0]).prod(), x, vectorize=True),
        )

    torch.testing.assert_close(use(sg.to_torch(waves)), use(lambda x, a: torch.sin(x * a)))


def test_an_empty_batch_and_a_reversed_view():
    reverse = sg.to_torch(lambda x: x[::-1])
    assert reverse(tensor([1.0, 2.0])).tolist() == [2.0, 1.0]
    assert torch.vmap(reverse)(torch.zeros(0, 2)).shape == (0, 2)


def test_a_derivative_that_runs_the_function_again_sees_the_same_constants():
    x, data, gain = tensor([0.0, 0.0]), np.array([2.0, 3.0]), np.ones(1)

    def fading(x):
        gain[0] /= 2
        return np.sum(gain * x)

    faded, waved = sg.to_torch(fading)(x), sg.to_torch(waves)(x, data).sum()
    assert torch.autograd.grad(faded, x, create_graph=True)[0].tolist() == [0.5, 0.5] and gain == 0.5
    data[:] = 0
    with pytest.raises(sg.UnsupportedError, match="changed between"):
        torch.autograd.grad(waved, x, create_graph=True)


def test_a_function_that_prints_can_be_run_again():
    def noisy(x):
        print("at", x)
        return x * x

    assert torch.func.grad(sg.to_torch(noisy))(tensor(3.0)) == 6.0


def test_a_change_to_one_element_of_a_large_constant_is_seen():
    x, data = tensor([1.0]), np.ones(200_000)
    y = sg.to_torch(waves)(x, data).sum()
    data[1] = 2.0
    with pytest.raises(sg.UnsupportedError, match="changed between"):
        torch.autograd.grad(y, x, create_graph=True)


def test_each_slice_of_a_batch_is_differentiated_with_what_it_read():
    gain, x = np.ones(1), tensor([[1.0], [1.0], [1.0]])

    @sg.to_torch
    def fading(x):
        gain[0] /= 2
        return np.sum(gain * x * x)

    for slopes in (
        lambda x: torch.autograd.grad(torch.vmap(fading)(x).sum(), x)[0],
        torch.func.grad(lambda x: torch.vmap(fading)(x).sum()),
        torch.vmap(torch.func.grad(fading)),
        torch.vmap(torch.func.jacrev(fading)),
        torch.vmap(torch.func.hessian(fading)),
        lambda x: torch.vmap(torch.vmap(torch.func.jacfwd(fading)))(x[None]),
    ):
        gain[0] = 1.0
        assert slopes(x).ravel().tolist() == [1.0, 0.5, 0.25] and gain == 0.125
