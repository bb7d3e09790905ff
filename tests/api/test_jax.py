import time

import numpy as np
import pytest
from scipy import fft
from support.against_python import assert_not_compiled

import satgrad as sg

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def doubles():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def steps(p, x):
    if p["gain"] > 0.9:
        raise ValueError("the gain is too high")
    out = np.zeros(len(x) - 1)
    for i in range(len(out)):
        out[i] = np.sin(p["gain"] * x[i]) * x[i + 1]
    x[0] = 0.0
    return out, len(out)


def steps_in_jax(p, x):
    return jnp.sin(p["gain"] * x[:-1]) * x[1:], len(x) - 1


def assert_agree(use, ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-12), use(sg.to_jax(ours)), use(theirs))


def test_jit_grad_jvp_and_vmap():
    p, x = {"gain": jnp.array(0.7)}, jnp.array([0.3, -0.4, 0.9])

    def use(f):
        slopes = jax.grad(lambda p, x: f(p, x)[0].prod(), (0, 1))
        batched = jax.vmap(f, (None, 1))
        batch = jnp.stack([x, 2 * x], axis=1)
        through_batch = jax.grad(lambda p, batch: batched(p, batch)[0].prod(), (0, 1))
        compiled = jax.jit(lambda: (f(p, x), jax.vmap(slopes, (None, 1))(p, batch), through_batch(p, batch)))
        return f(p, x), slopes(p, x), jax.jvp(lambda p, x: f(p, x)[0], (p, x), (p, x)), compiled()

    assert_agree(use, steps, steps_in_jax)


def test_second_derivatives():
    def use(f):
        return jax.jit(lambda x: (jax.hessian(f)(x), jax.grad(jax.grad(f))(x)))(0.3)

    assert_agree(use, lambda x: x * np.sin(x), lambda x: x * jnp.sin(x))


def halvings(x):
    while x > 1:
        x = x / 2
    return x


@pytest.mark.compiled
def test_a_loop_that_jax_cannot_reverse_in_its_default_precision():
    jax.config.update("jax_enable_x64", False)
    value, slope = jax.jit(jax.value_and_grad(sg.to_jax(halvings)))(6.0)
    assert (value, slope, slope.dtype) == (0.75, 0.125, np.float32)


def test_refusals():
    with pytest.raises(Exception, match="depends on the values"):
        jax.jit(sg.to_jax(lambda x: x[x > 0]))(jnp.array([1.0, -1.0])).block_until_ready()
    with pytest.raises(sg.UnsupportedError, match="to_jax"):
        sg.grad(halvings)(jnp.array(6.0))
    assert sg.jit(halvings)(jnp.array(6.0)) == 0.75
    assert_not_compiled(lambda x: float(jnp.sin(x)), 1.0, cause="jax")


def test_python_numbers():
    def use(f):
        return jax.grad(jax.grad(f))(3.0), jax.jvp(f, (3.0,), (1.0,)), jax.vjp(f, 3.0)[1](1.0)

    assert_agree(use, lambda x: x * np.sin(x), lambda x: x * jnp.sin(x))


def test_no_error_is_swallowed():
    def total(a):
        if a.ndim != 1:
            raise ValueError("give a vector")
        return np.sum(a)

    def check(x):
        if x < 0:
            raise ValueError("give a positive number")

    for transform in (jax.jit, jax.vmap):
        with pytest.raises(ValueError, match="give a vector"):
            transform(sg.to_jax(total))(jnp.ones((2, 2, 2)))
    assert jax.vmap(sg.to_jax(check))(jnp.ones(2)) is None
    with pytest.raises(ValueError, match="give a positive number"):
        jax.vmap(sg.to_jax(check))(-jnp.ones(2))


def test_what_jax_cannot_be_told_of_is_refused():
    count, data = np.zeros(1), np.ones(1)

    def counting(x):
        count[0] += 1
        return x

    with pytest.raises(sg.UnsupportedError, match="changes what it captures"):
        jax.jit(sg.to_jax(counting))(1.0)
    with pytest.raises(Exception, match="structure of the function's result"):
        jax.jit(sg.to_jax(lambda x: x if x > 0 else None))(-0.5).block_until_ready()
    assert jax.jit(lambda x: sg.to_jax(lambda x, flag: None if flag else x)(x, False))(0.5) == 0.5
    pullback = jax.vjp(sg.to_jax(lambda x: x * data[0]), 1.0)[1]
    data[0] = 2.0
    with pytest.raises(sg.UnsupportedError, match="changed between"):
        pullback(1.0)
    jax.config.update("jax_enable_x64", False)
    with pytest.raises(OverflowError, match="does not fit"):
        sg.to_jax(lambda x: np.arange(2) * 2**40)(jnp.ones(1))


def cosines(x):
    return fft.dct(x, norm="ortho")


@sg.derivative(of=cosines)
def _(x):
    return fft.dct(x, norm="ortho"), lambda dy: fft.idct(dy, norm="ortho")


@pytest.mark.sweep
def test_python_may_run_only_what_has_a_custom_derivative():
    x = np.array([0.5, 2.0, -1.0])
    gradient = jax.jit(jax.grad(sg.to_jax(lambda x: np.sum(cosines(x) ** 2))))
    np.testing.assert_allclose(gradient(x), 2 * x, rtol=1e-6)
    with pytest.raises(sg.UnsupportedError, match="would do so again"):
        jax.grad(sg.to_jax(lambda x: x * time.time()))(1.0)
