"""NumPy's products of vectors and matrices."""

from __future__ import annotations

import operator

import numpy as np

from satgrad.frontend import arrays, prelude, prelude_linalg
from satgrad.frontend.library import implements, method
from satgrad.frontend.machine import Machine
from satgrad.frontend.numpy_contractions import tensordot
from satgrad.frontend.numpy_reductions import reduction
from satgrad.frontend.numpy_shapes import flat_elements
from satgrad.frontend.numpy_ufuncs import call_ufunc, into
from satgrad.frontend.objects import NUMPY_TYPES
from satgrad.frontend.python_functions import in_prelude
from satgrad.frontend.values import NONE, Scalar, Static, Value, tuple_of
from satgrad.frontend.views import Array
from satgrad.terms.types import REAL, promote


@implements(np.outer)
def _outer(m: Machine, a: Value, b: Value, out: Value = NONE) -> Value:
    left, right = (flat_elements(m, x.settled(m)) for x in (a, b))
    column = left.gathered([*left.shape, m.build.constant(1)], lambda index: index[:1])
    return call_ufunc(np.multiply, m, column, right, out=out)


def _stacked_product(m: Machine, a: Array, b: Array, dtype: Value) -> Value:
    """`@` over stacks of matrices, as a sum along the shared axis."""
    left, right, one = arrays.operand(m, a), arrays.operand(m, b), m.build.constant(1)
    inner, other = a.shape[-1], b.shape[-2:][0]
    message = "shapes are not aligned: one has ", inner, " where the other has ", other
    m.require(m.build("eq", inner, other), ValueError, *message)
    if len(b.shape) > 1:
        left = left.gathered([*a.shape, one], lambda index: index[:-1])
    if len(b.shape) > 1 and len(a.shape) > 1:
        right = right.gathered([*b.shape[:-2], one, *b.shape[-2:]], lambda index: [*index[:-3], *index[-2:]])
    axis = m.scalar(-2 if len(b.shape) > 1 else -1)
    return reduction("add", m, call_ufunc(np.multiply, m, left, right), axis, dtype=dtype)


@implements(np.matmul, operator.matmul)
def _matmul(m: Machine, a: Value, b: Value, /, out: Value = NONE) -> Value:
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        raise m.throw(ValueError, "matmul: an operand does not have enough dimensions")
    left, right = arrays.as_array(m, a), arrays.as_array(m, b)
    dtype = Static(np.dtype(NUMPY_TYPES[promote(left.element, right.element)]))
    match len(left.shape), len(right.shape):
        case 1, 1:
            return into(m, out, in_prelude(m, prelude.vector_dot_vector, left, right))
        case 2, 1:
            product = prelude.matrix_dot_vector
        case 1, 2:
            product = prelude.vector_dot_matrix
        case 2, 2 if REAL in (left.element, right.element):
            return into(m, out, in_prelude(m, prelude_linalg.matrix_product, left, right))
        case 2, 2:
            product = prelude.matrix_dot_matrix
        case _:
            return into(m, out, _stacked_product(m, left, right, dtype))
    return into(m, out, in_prelude(m, product, left, right, dtype))


@method(np.ufunc, "outer")
def _ufunc_outer(m: Machine, ufunc: Static, a: Value, b: Value, /, *, out: Value = NONE) -> Value:
    m.require(ufunc.obj.nin == 2, ValueError, "outer product only supported for binary functions")
    left, right = (arrays.operand(m, x.settled(m)) for x in (a, b))
    rank, ones = len(left.shape), [m.build.constant(1)] * len(right.shape)
    result: Value = m.call(ufunc, left.gathered([*left.shape, *ones], lambda index: index[:rank]), right)
    return into(m, out, result)


@implements(np.dot)
@method(np.ndarray, "dot")
def _dot(m: Machine, a: Value, b: Value, out: Value = NONE) -> Value:
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        return call_ufunc(np.multiply, m, a, b, out=out)
    left, right = arrays.as_array(m, a), arrays.as_array(m, b)
    if len(left.shape) > 1 and len(right.shape) > 2:
        return into(m, out, tensordot(m, left, right, tuple_of([m.scalar(-1), m.scalar(-2)])))
    return _matmul(m, left, right, out)
