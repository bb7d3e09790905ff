# mypy: ignore-errors
"""NumPy's differences, convolutions and polynomials, and the integrals of samples in NumPy and SciPy."""

import numpy as np

from satgrad.frontend.core.library import defines
from satgrad.frontend.libraries.numpy_intrinsics import cut, flat, known, refuse_if, require
from satgrad.frontend.libraries.sources import replaces
from satgrad.frontend.prelude.numpy.rows import along, axes_of, inexact, lying_along, mapped, replaced, with_axis


def _neighbours(a, axis):
    """All but the last along an axis, and all but the first."""
    count = max(a.shape[axis] - 1, 0)
    return cut(a, axis, 0, count), cut(a, axis, 1, count)


def _as_edge(edge, a, axis):
    return edge if np.ndim(edge) else np.full(replaced(a.shape, axis, 1), edge)


@defines(np.diff)
def diff(a, n=1, axis=-1, prepend=None, append=None):
    n = known(n, "the order of `diff`")
    if n == 0:
        return a
    require(n > 0, ValueError, "order must be non-negative")
    require(np.ndim(a), ValueError, "diff requires input that is at least one dimensional")
    a, axis = with_axis(a, axis)
    if prepend is not None or append is not None:
        a = np.concatenate([_as_edge(part, a, axis) for part in (prepend, a, append) if part is not None], axis)
    for _ in tuple(range(n)):
        before, after = _neighbours(a, axis)
        a = after != before if a.dtype.kind == "b" else after - before
    return a


@defines(np.ediff1d)
def ediff1d(ary, to_end=None, to_begin=None):
    before, after = _neighbours(flat(ary), 0)
    parts = [part for part in (to_begin, after - before, to_end) if part is not None]
    return np.concatenate(parts, None, dtype=before.dtype)


def _end_slope(f, x, step, order):
    """A one-sided difference from the first three samples, or the last three. `x` gives their gaps."""
    first, second = f[0], f[1]
    near = step if x is None else x[1] - x[0]
    if order == 1:
        return (second - first) / near
    far = step if x is None else x[2] - x[1]
    return (second - first) / near * (1 + near / (near + far)) - (f[2] - second) / far * (near / (near + far))


def _slopes(f, axis, spacing, order):
    length, slopes = f.shape[axis], np.empty(f.shape, f.dtype)
    x, step = (inexact(spacing), None) if np.ndim(spacing) else (None, spacing)
    require(x is None or x.shape == (length,), ValueError, "distances must be numbers, or vectors that match the axis")
    require(length > order, ValueError, "the array is too small to calculate a numerical gradient")
    before, here, after = [cut(f, axis, k, length - 2) for k in (0, 1, 2)]
    inside = cut(slopes, axis, 1, length - 2)
    if x is None:
        inside[...] = (after - before) / (2.0 * step)
    else:
        back, forth = _neighbours(lying_along(diff(x), axis, f.ndim), axis)
        both = back + forth  # Each gap enters through a ratio, so that no power of one can overflow.
        inside[...] = back / both * (after - here) / forth + forth / both * (here - before) / back
    samples = np.moveaxis(f, axis, 0)
    slopes[along(axis, 0)] = _end_slope(samples, x, step, order)
    slopes[along(axis, -1)] = _end_slope(samples[::-1], *((None, -step) if x is None else (x[::-1], None)), order)
    return slopes


@defines(np.gradient)
def gradient(f, *varargs, axis=None, edge_order=1):
    f, order = inexact(f), known(edge_order, "`edge_order`")
    axes, spacings = axes_of(f, axis), varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    require(len(spacings) == len(axes), TypeError, "invalid number of arguments")
    require(order in (1, 2), ValueError, "`edge_order` must be 1 or 2")
    slopes = tuple(_slopes(f, k, spacing, order) for k, spacing in zip(axes, spacings))  # noqa: B905
    return slopes[0] if len(slopes) == 1 else slopes


def _trapezia(y, x, dx, axis):
    require(np.ndim(y), IndexError, "a number has no axis to integrate along")
    y, own = with_axis(y, axis)
    before, after = _neighbours(y, own)
    if x is not None:
        dx = lying_along(diff(x), own, y.ndim) if np.ndim(x) == 1 else diff(x, axis=axis)
    return dx * (after + before) / 2.0


@defines(np.trapezoid, "scipy.integrate.trapezoid")
def trapezoid(y, x=None, dx=1.0, axis=-1):
    return np.sum(_trapezia(y, x, dx, axis), axis)


@defines("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(y, x=None, dx=1.0, axis=-1, initial=None):
    length = np.shape(y)[axis]
    require(length, ValueError, "At least one point is required along `axis`.")
    require(x is None or np.ndim(x) in (1, np.ndim(y)), ValueError, "x must be a vector, or have the rank of y")
    require(x is None or np.shape(x)[axis if np.ndim(x) > 1 else 0] == length, ValueError, "x must be as long as y")
    require(initial is None or initial == 0, ValueError, "`initial` must be `None` or `0`.")
    totals = np.cumsum(_trapezia(y, x, dx, axis), axis)
    return totals if initial is None else np.insert(totals, 0, 0.0, axis)


def _samples(y, x, dx, axis):
    """The samples and the gaps between them, both along the last axis."""
    y, own = with_axis(inexact(y), axis)
    require(y.shape[own], ValueError, "At least one point is required along `axis`")
    if x is None:
        return np.moveaxis(y, own, -1), np.full(y.shape[own] - 1, dx)
    x = lying_along(inexact(x), own, y.ndim) if np.ndim(x) == 1 else inexact(x)
    require(x.ndim == y.ndim and x.shape[own] == y.shape[own], ValueError, "x must be as long as y along the axis")
    return np.moveaxis(y, own, -1), np.diff(np.moveaxis(x, own, -1))


@defines("scipy.integrate.simpson")
def simpson(y, x=None, *, dx=1.0, axis=-1):
    """A parabola over each pair of gaps. A gap that is left over takes the parabola through the last three samples."""
    y, gaps = _samples(y, x, dx, axis)
    count = y.shape[-1]
    end = (count - 1) // 2 * 2
    a, b = gaps[..., 0:end:2], gaps[..., 1:end:2]
    ends = y[..., 0:end:2] * (2 - _ratio(b, a)) + y[..., 2 : end + 1 : 2] * (2 - _ratio(a, b))
    total = np.sum((a + b) / 6 * (ends + y[..., 1:end:2] * (a + b) * _ratio(a + b, a * b)), -1)
    if count == 2:
        return total + gaps[..., 0] * (y[..., 0] + y[..., 1]) / 2
    if count % 2:
        return total
    a, b = gaps[..., -2], gaps[..., -1]
    last = y[..., -1] * _ratio(2 * b + 3 * a, a + b) + y[..., -2] * _ratio(b + 3 * a, a)
    return total + b / 6 * (last - y[..., -3] * _ratio(b * b, a * (a + b)))


def _ratio(top, bottom):
    """SciPy's quotient where two samples coincide is 0."""
    return np.where(bottom == 0, 0.0, top / bottom)


@defines(np.unwrap)
def unwrap(p, discont=None, axis=-1, *, period=2 * np.pi):
    refuse_if(np.result_type(np.asarray(p), period).kind != "f", "`unwrap` is given integers", "give it a float period")
    p, axis = with_axis(inexact(p), axis)
    steps, half = diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    corrections = np.where(np.abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    unwrapped = p.copy()
    unwrapped[along(axis, slice(1, None))] += np.cumsum(corrections, axis)
    return unwrapped


# ---- Convolutions


def _convolved(a, v, mode, leans_right):
    """`leans_right` says which way "same" rounds the centre of an even kernel."""
    require(mode in ("full", "same", "valid"), ValueError, "mode must be one of 'valid', 'same', or 'full'")
    require(a.ndim == v.ndim == 1, ValueError, "the arguments must be vectors")
    longer, shorter = max(len(a), len(v)), min(len(a), len(v))
    require(shorter, ValueError, "the arguments cannot be empty")
    start = {"full": 0, "same": (shorter - 1 + leans_right) // 2, "valid": shorter - 1}[mode]
    length = {"full": longer + shorter - 1, "same": longer, "valid": longer - shorter + 1}[mode]
    result = np.zeros(length, np.result_type(a, v))
    for j in range(len(v)):
        first = max(j - start, 0)
        count = max(min(length, len(a) + j - start) - first, 0)
        window = cut(result, 0, first, count)
        window += v[j] * cut(a, 0, first + start - j, count)
    return result


@defines(np.convolve)
def convolve(a, v, mode="full"):
    return _convolved(np.atleast_1d(a), np.atleast_1d(v), mode, False)


@defines(np.correlate)
def correlate(a, v, mode="valid"):
    require(np.ndim(a) and np.ndim(v), ValueError, "the arguments must be vectors")
    return _convolved(np.asarray(a), np.flip(v), mode, len(v) > len(a))


# ---- Polynomials


@defines(np.polyval)
def polyval(p, x):
    p, x = np.asarray(p), np.asarray(x)

    def horner(point):
        total = np.zeros(p.shape[1:], np.result_type(p, x)) if p.ndim > 1 else np.result_type(p, x).type(0)
        for coefficient in p:
            total = total * point + coefficient
        return total

    return horner(x) if p.ndim > 1 else mapped(horner, x, np.result_type(p, x))


@defines("numpy.polynomial.polynomial.polyval")
def power_series(x, c, tensor=True):
    c = inexact(np.atleast_1d(c))
    require(len(c), IndexError, "there are no coefficients")
    return polyval(c[::-1][(..., *(None,) * (np.ndim(x) if c.ndim > 1 and known(tensor, "`tensor`") else 0))], x)


def _clenshaw(x, c, recurrence):
    """A series whose terms obey p[n + 1] = a * x * p[n] - b * p[n - 1], where `recurrence(n)` gives a and b."""
    c, x = inexact(np.atleast_1d(c)), np.asarray(x)
    refuse_if(c.ndim > 1, "this series is given several sets of coefficients", "call it for each set")
    require(len(c), IndexError, "there are no coefficients")

    def at(point):
        total = later = np.result_type(c, x).type(0)
        for n in range(len(c) - 1, -1, -1):
            total, later = c[n] + recurrence(n)[0] * point * total - recurrence(n + 1)[1] * later, total
        return total

    return mapped(at, x, np.result_type(c, x))


@defines("numpy.polynomial.chebyshev.chebval")
def chebval(x, c):
    return _clenshaw(x, c, lambda n: (min(n + 1, 2), 1))


@defines("numpy.polynomial.legendre.legval")
def legval(x, c):
    return _clenshaw(x, c, lambda n: ((2 * n + 1) / (n + 1), n / (n + 1)))


@defines(np.polyder)
def polyder(p, m=1):
    require(m >= 0, ValueError, "Order of derivative must be positive (see polyint)")
    p = np.asarray(p)
    for _ in tuple(range(known(m, "the order of `polyder`"))):
        p = np.arange(len(p) - 1, 0, -1) * p[:-1]
    return p


@defines(np.polyint)
def polyint(p, m=1, k=None):
    require(m >= 0, ValueError, "Order of integral must be positive (see polyder)")
    p, constants = np.asarray(p), np.atleast_1d(0.0 if k is None else k)
    require(len(constants) == 1 or len(constants) >= m, ValueError, "k must be a scalar, or at least as long as m")
    for j in tuple(range(known(m, "the order of `polyint`"))):
        p = np.append(p / np.arange(len(p), 0, -1), constants[min(j, len(constants) - 1)])
    return p


@defines(np.polyfit)
def polyfit(x, y, deg, rcond=None, *, w=None):
    x, y = np.asarray(x, float), np.asarray(y, float)
    require(deg >= 0, ValueError, "expected deg >= 0")
    require(x.ndim == 1 and x.size, TypeError, "expected a non-empty vector for x")
    require(y.ndim in (1, 2) and len(y) == len(x), TypeError, "expected a vector or a matrix as long as x for y")
    powers = np.vander(x, deg + 1)
    if w is not None:
        require(np.shape(w) == x.shape, TypeError, "expected a vector as long as x for w")
        powers, y = powers * np.asarray(w)[:, None], (y.T * w).T
    scale = np.sqrt(np.sum(powers * powers, 0))
    return (np.linalg.lstsq(powers / scale, y, rcond)[0].T / scale).T


@defines(np.polyadd)
def polyadd(a1, a2):
    a, b = np.atleast_1d(a1, a2)
    length = max(len(a), len(b))
    return np.pad(a, (length - len(a), 0)) + np.pad(b, (length - len(b), 0))


def _each(function, items):
    """Unlike a comprehension's, the length of this result stays known inside `try`."""
    return (function(items[0]), *_each(function, items[1:])) if items else ()


def _coefficients(c, trim):
    c = np.atleast_1d(c)
    require(c.size, ValueError, "Coefficient array is empty")
    require(c.ndim == 1, ValueError, "Coefficient array is not 1-d")
    require(c.dtype.kind != "b", ValueError, "Coefficient arrays have no common type")
    return _without_leading_zeros(c[::-1])[::-1] if trim else c


@replaces("as_series")
def as_series(alist, trim=True):
    refuse_if(isinstance(alist, np.ndarray), "`as_series` is given an array", "pass a list of arrays")
    arrays = _each(lambda c: _coefficients(c, trim), tuple(alist))
    return list(_each(lambda c: np.array(c, np.common_type(*arrays)), arrays))


@replaces("_valnd")
def series_in_several_variables(val_f, c, *args):
    points = [np.asarray(a) for a in args]
    require(all(a.shape == points[0].shape for a in points), ValueError, "ordinates are incompatible")
    c = val_f(points[0], c)
    for coordinate in points[1:]:
        c = val_f(coordinate, c, tensor=False)
    return c


def _without_leading_zeros(p):
    """As `poly1d` keeps coefficients."""
    p = np.atleast_1d(p)
    require(p.ndim == 1, ValueError, "Polynomial must be 1d only.")
    if not len(p):
        p = np.zeros(1, p.dtype)
    start = 0
    while start < len(p) - 1 and p[start] == 0:
        start += 1
    return p[start:]


@defines(np.polymul)
def polymul(a1, a2):
    return np.convolve(_without_leading_zeros(a1), _without_leading_zeros(a2))
