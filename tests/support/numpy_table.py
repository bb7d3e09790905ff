"""A row of expressions for every supported function of NumPy and SciPy. A ufunc that has none is given one.

Their variables are a matrix `a`, a vector `x` as long as its rows, a square `q`, a cube `t`, a number `s`, and a
vector of indices `k`. All the floats lie between 0 and 1.
"""

TABLE = """
np.zeros(len(x)), np.ones((2, 3), dtype=int), np.full((2, 4), x), np.empty(3).shape, np.eye(2, 3, 1)
np.identity(2, int), np.longlong(k), np.ulonglong(k + 1), x.conj(), k.conjugate(), np.fix(x * 3), np.i0(x), np.sinc(x)
np.zeros_like(k), np.ones_like(a), np.full_like(x, s), np.empty_like(a).shape, np.copy(x), x.copy(), q.astype(int)
np.array(x, ndmin=2), np.array(a.T, order="C"), np.copy(a, "F"), np.astype(k, float)
np.array([x, x]), np.asarray(x), np.asanyarray(k, float), np.ascontiguousarray(a.T), np.arange(0, 2, 0.3) * s
np.linspace(s, 2, 5), np.linspace(x, 2, 3, False, axis=1), np.linspace(0, s, len(a), retstep=True)
np.linspace(0, 1, -1), np.linspace(0, 7, 4, dtype=int), np.logspace(s, 2, 3, base=2)
np.geomspace(s, 9, 4), np.geomspace(-x, -3, 3, False)
np.meshgrid(x, k[:3]), np.meshgrid(x, a, sparse=True, indexing="ij"), np.indices(a.shape), np.mgrid[0:2, 1:2:0.25]
np.ogrid[:2, 1:4], np.fromfunction(lambda i, j: i * s + j, (2, 3)), np.fromiter((v * v for v in x), float)
np.r_[s, x, 1:3], np.c_[x, a.T], a[np.ix_(k[:2], x > 0.5)], a[np.s_[1:, ::2]], np.vander(x), np.vander(x, 2, True)
np.tri(3, 4, 1), np.tril(a, -1), np.triu(t, 1), q[np.triu_indices(3, 1)], np.tril_indices(3, 0, 2), np.diag_indices(2)
np.triu_indices_from(a), np.tril_indices_from(a, 1), np.diag_indices_from(q), np.diag(x, -1), np.diag(a, 1)
np.diagflat(a[:2, :2]), np.diagonal(t, 1, 2, 0), a.diagonal(-1), changed(np.fill_diagonal, a, x[:2]), np.diag(t)
np.unravel_index(k + 1, a.shape), np.ravel_multi_index((k + 1, k + 1), (4, 5)), np.unravel_index(12, a.shape)
1.0 * sum(a[i] * i[1] for i in np.ndindex(a.shape)), 1.0 * sum(v * i for (i, _), v in np.ndenumerate(a))

np.shape(x), np.size(a, 1), np.ndim(x), a.shape, a.size, x.ndim, a.T, t.mT, x.real, np.real(x), a.flat[::5], x.flat[0]
np.reshape(x, (-1, 1)), a.reshape(2, -1, order="F"), np.ravel(x), a.T.ravel(), a.ravel("F"), a.flatten("F")
np.transpose(t, (1, -1, 0)), a.transpose(), np.permute_dims(x), np.matrix_transpose(t), np.transpose(a, (0, 0))
np.swapaxes(t, 0, -1), a.swapaxes(0, 2), np.moveaxis(t, (0, 1), (-1, 0)), np.expand_dims(x, (0, -1)), x[..., None]
np.squeeze(a[:1]), a[:, None].squeeze(1), np.squeeze(a, 0), np.flip(x), np.flip(t, (0, 2)), np.fliplr(a), np.flipud(a)
np.rot90(a), np.rot90(t, -1, (2, 0)), np.broadcast_to(x, (2, 4)), np.broadcast_to(a[:, :1], t.shape)
np.broadcast_arrays(a, x, s), np.broadcast_shapes(a.shape, (2, 1, 1)), np.atleast_1d(x), np.atleast_2d(x, s)
np.atleast_3d(x, a), np.lib.stride_tricks.sliding_window_view(x, 2), np.lib.stride_tricks.sliding_window_view(a, (2, 3))
np.lib.array_utils.normalize_axis_index(-1, a.ndim), np.lib.array_utils.normalize_axis_tuple((0, -1), 3)
x[:1].item(), a.tolist(), changed(lambda y: y.fill(s), a), x.dtype == float, np.isscalar(s), np.isscalar(a)
np.finfo(x.dtype).eps, np.iinfo(np.int32).max, np.result_type(k, 1.0) == np.dtype(float), np.can_cast(k.dtype, float)
np.issubdtype(k.dtype, np.integer), np.promote_types(k.dtype, bool) == int, np.float64(x), np.int64(q * 9), np.bool(x)
np.int8(k), np.int16(k), np.int32(k), np.uint8(k), np.uint16(k), np.uint32(k), np.uint64(k + 1), np.float32(k)

np.concatenate([x, k, [s]]), np.concatenate((a, q), axis=-1), np.concatenate((a, x), None), np.concat((a, x))
np.concatenate([row[:2] * s for row in a]), np.concatenate(t, 1), np.concatenate((x, x), dtype=int), np.append(x, s)
np.stack((x, x * x)), np.stack([x, k], -1), np.stack([row * s for row in a], 1), np.vstack((a, x)), np.hstack((x, s))
np.hstack([a, q]), np.dstack((a, a * a)), np.column_stack((x, a.T)), np.append(a, a, 0), np.block([[q, a], [x[:3], x]])
np.split(x, 2), np.split(a, [1, 3], axis=1), np.array_split(x, 3), np.hsplit(a, 2), np.vsplit(a, [1]), np.split(x, 3)
np.tile(x, 2), np.tile(x, (2, 1, 2)), np.tile(a, 2), np.repeat(x, 2), a.repeat(2, axis=0), np.repeat(a, k + 1, 1)
np.roll(x, -5), np.roll(a, 1), np.roll(a, (1, 2), (0, 1)), np.roll(t, 1, axis=-2), np.pad(x, 2), np.pad(a, -1)
np.pad(a, ((1, 0), (2, 1)), constant_values=(s, 2)), np.pad(a, 1, "edge"), np.pad(x, (5, 7), mode="reflect")
np.pad(a, 1, constant_values=((s, 1), (2, 3))), np.resize(x, (2, 3))
np.pad(x, (9, 2), "symmetric"), np.pad(x, 5, "wrap"), np.delete(x, 1), np.delete(a, k, 1), np.delete(x, slice(2))
np.insert(x, 0, s), np.insert(a, 1, x, axis=0), np.insert(x, k, x), np.insert(a, -1, s, 1), np.insert(x, 9, 1.0)

np.sum(x), a.sum(0), np.sum(t, (0, -1), keepdims=True), np.sum(a, 1, where=x > 0.5, initial=s), np.sum(a, 2)
np.prod(x), a.prod(1), np.max(x), a.max(0), np.min(a, 1, initial=0.3, where=x > 0.2), x.min(), np.amax(x), np.amin(a)
np.any(x > 0.5), (a > 0.5).all(1), np.all(x), a.any(0), np.argmax(x), a.argmax(1), np.argmin(a), x.argmin()
np.mean(x), a.mean(0), np.mean(k), np.mean(a, 1, where=x > 0.3), np.count_nonzero(a > 0.5, axis=0), np.ptp(a, 1)
np.var(x), a.var(0, ddof=1), np.std(t, (0, 2), keepdims=True), x.std(), np.std(k), np.std(a, axis=3)
np.average(x), np.average(a, 1, x, True), np.average(x, weights=x), np.average(a, weights=x), np.cov(x), np.cov(a)
np.cov(x, a[0], ddof=0), np.corrcoef(a, rowvar=False), np.corrcoef(x, a[0])
np.cumsum(x), a.cumsum(0), np.cumsum(k > 0), np.cumprod(a, -1), x.cumprod(), np.cumsum(a), np.cumsum(a, 2)
np.logaddexp.accumulate(x), np.add.reduceat(a, k + 1, 1), np.bincount(k + 1, k > 0) * s
np.add.reduce(a), np.logaddexp.reduce(x), np.hypot.reduce(a, 1, keepdims=True), np.maximum.accumulate(x)
np.subtract.outer(x, a), np.fmin.reduce(a, None), changed(np.add.at, x, k, x)
np.nansum(gaps(x)), np.nanprod(gaps(a), 0), np.nanmean(gaps(a), 1), np.nanvar(gaps(a), ddof=1), np.nanstd(gaps(x))
np.nanmax(gaps(a), 0), np.nanmin(gaps(x)), np.nanargmax(gaps(x)), np.nanargmin(gaps(a), 1), np.nancumsum(gaps(x))
np.nancumprod(gaps(x)), np.nanmedian(gaps(a), 1), np.nanquantile(gaps(x), 0.3), np.nanpercentile(gaps(x), 40)
np.bincount(k + 1), 1.0 * np.bincount(k + 1, x, 6), np.bincount(k), np.histogram(a, 3, (0, 1), True, a)
np.histogram(x, [0, 0.5, 1]), np.histogram(x, 2)[0]

np.sort(x), np.sort(a, 0), np.argsort(x, kind="stable"), k.argsort(stable=True), changed(lambda y: y.sort(), x)
np.partition(x, 1)[1], x[np.argpartition(x, -2)[-2]], np.searchsorted(np.arange(4) / 4, a), np.digitize(x, [1, 0.5, 0])
np.arange(3).searchsorted(k, "right"), np.isin(k, [0, 2]), np.unique(x), np.unique(k, True, True, True)
np.median(x), np.median(t, (0, 2), keepdims=True), np.quantile(a, [0.2, s], axis=1), np.quantile(s, 2)
np.percentile(x, 30, method="nearest"), np.interp(a, np.cumsum(x) - 0.5, x), np.interp(x, [0.3, 0.6], [s, 2], -1, s)
np.interp(x * 3, [0.1, 0.6], [s, 2], period=1), np.union1d(k, x), np.setdiff1d(np.arange(4), k)
np.intersect1d(k, [2, 5]), np.lexsort((a[0], k)), np.lexsort(a)

np.where(x > 0.5, x, s), np.nonzero(a > 0.5), k.nonzero(), np.clip(x, 0.3, s), a.clip(0.4), np.flatnonzero(a > 0.5)
np.argwhere(a > 0.5), np.round(x, 1), np.around(a), x.round(2), np.select([x > 0.6, x > 0.3], [x, x * x], s)
np.choose(k % 2, [x, s]), (k % 2).choose(a[:2]), np.piecewise(x, [x < 0.4], [lambda v: v * v, 2.0]), np.take(x, 0)
np.take(a, k, axis=1), a.take(k * 7, mode="wrap"), np.take(x, k * 3, mode="clip"), np.take(x, [4])
np.take_along_axis(a, k[None], 1), np.compress(x > 0.5, a, 1), np.extract(a > 0.5, a), changed(np.put, a, k, x[:2])
changed(lambda y: y.put(1, s), x), changed(np.put_along_axis, a, k[None], x, 1), changed(np.copyto, a, x)
np.apply_along_axis(lambda v: v[0] * v[:2], 0, a), np.nan_to_num(gaps(x), nan=s), np.isposinf(x), np.isneginf(x)
np.vectorize(lambda u, v: u * v if u > v else s)(a, x), changed(np.putmask, a, a > 0.5, x[:3])
np.isclose(a, x, atol=0.2), np.allclose(x, x, equal_nan=True), np.array_equal(x, a[0]), np.array_equal(x, x)

np.diff(x), np.diff(a, 2, 0), np.diff(x, prepend=s, append=x), np.diff(k > 0), np.ediff1d(a, s, x), np.unwrap(x * 9)
np.gradient(x), np.gradient(a, s, np.cumsum(x), edge_order=2), np.gradient(x, np.cumsum(x)), np.trapezoid(x, dx=s)
np.trapezoid(a, x), np.trapezoid(a, a * a, axis=0), np.convolve(x, q[0]), np.convolve(x[:2], x, "same")
np.convolve(x, q[0], "valid"), np.correlate(x, q[0]), np.correlate(x[:2], x, "same"), np.correlate(x, k, "full")
np.polyval(x, a), np.polyval([s, 2, 1], x), np.polyval(a, s), np.polynomial.polynomial.polyval(x, a), np.polyder(x, 2)

np.dot(a, x), x.dot(x), np.dot(q, t), np.matmul(q, t), t @ x, np.outer(x, a), np.vdot(a, a), np.inner(a, x)
np.vecdot(a, x), np.kron(q[:2], x), np.tensordot(t, a), np.tensordot(a, t, (0, 1)), np.trace(a, 1), t.trace(0, 1, 2)
np.cross(q, x[:3]), np.cross(a, q[0], axis=0), np.einsum("ij,j", a, x), np.einsum("...,...->...", x, x)
np.einsum("bij,ik,j->bk", t, q, x), np.einsum("ii", q), np.einsum("ii->i", q), np.einsum("...j,j->j...", t, x)
np.einsum("ij,jk->ki", q, a, optimize=True), np.einsum("i,i", x, x[:1]), np.einsum("ij->k", a), np.einsum("ii", a)
np.einsum("bij,kj->kbi", t, a), np.tensordot(a, a, (1, 1)), t @ a.T, t @ t.mT, x @ t.mT, q[0] @ a, k[:, None] @ k[None]
np.linalg.norm(x), np.linalg.norm(a, axis=0), np.linalg.norm(x, 1), np.linalg.norm(x, np.inf), np.linalg.norm(x, 0)
np.linalg.norm(x, -np.inf), np.linalg.norm(a, 3, 1, True), np.linalg.norm(x, -1.5), np.linalg.norm(a, "fro")
np.linalg.norm(a, 1), np.linalg.norm(t, -np.inf, (2, 1)), np.linalg.norm(t, 1), np.linalg.norm(k)
scipy.spatial.distance.cdist(a, t[0]), scipy.spatial.distance.cdist(a, a * a, "cityblock"), np.unstack(np.eye(2) * s)
scipy.integrate.trapezoid(x * x, x), scipy.integrate.cumulative_trapezoid(a, x, initial=0)
np.linalg.vector_norm(a, axis=0), np.linalg.matrix_norm(t), np.polyint(x), np.polyadd(x, k[:2])
np.polynomial.chebyshev.chebval(q, x), np.polynomial.legendre.legval(q, x)

np.linalg.solve(q, x[:3]), np.linalg.solve(q + t[..., :3], a), np.linalg.det(t[..., :3])
np.linalg.solve(q, a), np.linalg.inv(q), np.linalg.det(q), np.linalg.slogdet(q), np.linalg.cholesky(definite(q))
np.linalg.eigvalsh(q), np.linalg.eigh(q)[1] ** 2, np.linalg.matrix_power(q, 3), np.linalg.multi_dot([q, a, x])
scipy.linalg.solve(q, a), scipy.linalg.inv(q), scipy.linalg.det(q), scipy.linalg.cholesky(definite(q))
scipy.linalg.solve_banded((1, 1), a, x), scipy.linalg.norm(x), scipy.linalg.solve(q, a, assume_a="sym")
scipy.linalg.lu_solve(scipy.linalg.lu_factor(q[::-1]), a), scipy.linalg.lu_factor(a), np.polyfit(np.arange(4), x, 1)
scipy.linalg.lu(a), scipy.linalg.solveh_banded(np.abs(a[:1]) + np.array([[0], [1], [99]]), x)
scipy.linalg.cho_solve_banded((scipy.linalg.cholesky_banded(np.abs(a[:2]) + np.array([[0], [99]])), False), x)
scipy.linalg.solve_triangular(q, a, lower=True), scipy.linalg.cho_solve(scipy.linalg.cho_factor(definite(q)), a)

scipy.special.logsumexp(x), scipy.special.softmax(a, 1), scipy.special.log_softmax(x), scipy.special.softplus(x)
scipy.special.comb(x + 5, 2), scipy.special.factorial(k), scipy.stats.norm.pdf(x, s, 2), scipy.stats.norm.logpdf(x)
scipy.stats.norm.cdf(x), scipy.stats.norm.logcdf(x), scipy.stats.norm.sf(x), scipy.stats.norm.logsf(x)
scipy.stats.norm.ppf(x)
scipy.special.iv(1, x), scipy.special.jv(2, x), scipy.special.kv(0.5, x), scipy.special.polygamma(1, x)
np.arccosh(1 + x), np.modf(x * 3), np.frexp(x), np.ldexp(x, k), np.divmod(a, x), np.random.default_rng(1).random(2)
rng().standard_normal(2), rng().standard_exponential(2), rng().standard_cauchy(2), rng().uniform(0, s, 2)
rng().normal(q, s), rng().lognormal(q, s), rng().laplace(q, s), rng().logistic(q, s), rng().gumbel(q, s)
rng().exponential(q), rng().rayleigh(q), rng().pareto(q + 2), rng().weibull(q + 1), rng().triangular(-1, s, 2)
rng().gamma(2.0, q), rng().standard_gamma(0.5, 2), rng().beta(2, 3), rng().chisquare(3), rng().standard_t(3)
rng().poisson(3), rng().binomial(9, 0.3), rng().geometric(0.2), rng().integers(9, size=2), rng().permutation(x)
rng().choice(x, 2), changed(rng().shuffle, x)

scipy.special.loggamma(x), scipy.special.multigammaln(x + 1, 2), scipy.special.huber(s, x)
scipy.special.betainc(2, 3, x), scipy.linalg.block_diag(q, s)
scipy.special.cosm1(x), scipy.special.powm1(a, x), scipy.special.boxcox(a, x), scipy.special.boxcox1p(x, s)
scipy.special.inv_boxcox(a, x), scipy.special.inv_boxcox1p(x, s), scipy.special.betaincc(2, 3, x)
scipy.special.poch(x, s), scipy.special.chdtri(s + 2, x)
np.polynomial.polynomial.polyval(x, a, tensor=False)
scipy.special.gammainc(s + 1, x), scipy.special.gammaincc(q, s), scipy.special.stdtr(3 + s, x)
scipy.special.fdtr(s + 1, q, 3 * x), scipy.special.fdtrc(q, s + 1, 3 * x)
scipy.integrate.simpson(a, x=np.cumsum(x)), scipy.integrate.simpson(q, dx=s, axis=0), scipy.spatial.distance.pdist(t[0])
scipy.spatial.distance.squareform(q[:, :1].ravel()), scipy.signal.lfilter([1, s], [2, s, 0.5], q, axis=0)
np.hanning(len(q)), np.hamming(4), np.blackman(5), scipy.linalg.toeplitz(q.ravel(), [s, 2])
np.polynomial.legendre.leggauss(3), np.polynomial.hermite.hermgauss(3), np.polynomial.hermite_e.hermegauss(3)
np.polynomial.laguerre.laggauss(3), np.polynomial.chebyshev.chebgauss(3), scipy.special.roots_legendre(0)
scipy.special.roots_sh_legendre(2), scipy.special.roots_hermite(2), scipy.special.roots_hermitenorm(2)
scipy.special.roots_laguerre(2), scipy.special.roots_chebyt(2), scipy.special.roots_chebyu(2)
scipy.linalg.expm(9 * q - 5), scipy.linalg.eigh(q, definite(q))[1] ** 2, scipy.linalg.eigvalsh(q, lower=False)
np.linalg.pinv(q[:2]), np.linalg.lstsq(t[0].T, t[1].T), scipy.linalg.pinv(q[:2]), scipy.linalg.lstsq(t[0].T, t[1].T)
np.linalg.qr(t[0].T), scipy.linalg.qr(q), np.linalg.svd(t[0])[2] ** 2, scipy.linalg.svd(q)[0] ** 2, np.linalg.cond(q)
np.linalg.svdvals(t[0]), scipy.linalg.svdvals(q), np.linalg.norm(q, 2), np.linalg.norm(q, "nuc", keepdims=True)
scipy.signal.convolve(t[0], t[1, :2], "same"), scipy.signal.correlate(t[0, 0, :2], t[1, 0], "valid")
scipy.signal.convolve2d(t[0], t[1, :2], boundary="symm"), scipy.signal.correlate2d(t[0], t[1, :2], "same", fillvalue=s)
scipy.ndimage.convolve(t[0], q[:2], mode="wrap"), scipy.ndimage.correlate(t[0], q[:2], mode="constant", cval=s)
scipy.ndimage.uniform_filter(t[0], (2, 3)), scipy.ndimage.uniform_filter1d(t[0], 4, mode="constant", cval=s)
np.linalg.cond(q, 1), np.linalg.cond(q, -np.inf), np.linalg.cond(q, "fro"), np.linalg.cond(q, -2), np.polymul(x, k[1:])
np.ndarray((2, len(x)), int).shape, changed(np.place, a, a > 0.5, x[:3]), np.asarray_chkfinite(x), np.imag(x), a.imag
np.asfortranarray(a), np.require(a.T, float, ["C", "A"]), np.asarray(a, order="F", like=None), np.array(x, copy=None)
np.zeros_like(a, order="C", subok=False, device=None), np.iterable(x), np.iterable(s), np.isrealobj(x)
a.itemsize, a.nbytes, a.device, a.view(), x.view(np.ndarray), a.__array_namespace__().sin(x)
scipy.sparse.issparse(a), np.ma.isMaskedArray(x), np.isdtype(a.dtype, ("real floating", "bool"))
np.full((), s), np.zeros(np.shape(s), int), np.ones(())
np.common_type(k, a) is np.float64, np.iscomplexobj(a), (a + 1).T.copy().flags["C"], a.copy().flags.writeable
scipy.ndimage.gaussian_filter(t[0], (s, 1)), scipy.ndimage.gaussian_filter1d(t[0], s + 1, 0, mode="mirror")
"""

# The data on which an expression is not compared.
QUIRKS = {
    # Refused, since the lengths would decide the rank.
    "np.cov(a)": ["single"],
    "np.corrcoef(a, rowvar=False)": ["single"],
    "np.cross(q, x[:3])": ["mismatched"],
    "np.cross(a, q[0], axis=0)": ["mismatched"],
    # Refused, since an array with no axes is traced as a number.
    "changed(lambda y: y.put(1, s), x)": ["0-d"],
    # Refused, since SciPy's result depends on the algorithm that it picks.
    "scipy.signal.convolve(t[0], t[1, :2], 'same')": ["empty"],
    "scipy.signal.correlate(t[0, 0, :2], t[1, 0], 'valid')": ["empty"],
    "scipy.signal.convolve2d(t[0], t[1, :2], boundary='symm')": ["empty"],
    "scipy.signal.correlate2d(t[0], t[1, :2], 'same', fillvalue=s)": ["empty"],
    # NumPy runs into an IndexError before its own check raises the ValueError that we raise.
    "np.gradient(a, s, np.cumsum(x), edge_order=2)": ["empty", "single"],
    "np.gradient(x, np.cumsum(x))": ["empty", "single"],
    "scipy.integrate.simpson(q, dx=s, axis=0)": ["empty"],
    "scipy.special.factorial(k)": ["empty"],  # SciPy gives integers only then.
    # The tested releases disagree.
    "np.interp(a, np.cumsum(x) - 0.5, x)": ["empty"],
    "scipy.integrate.simpson(a, x=np.cumsum(x))": ["single"],
    # In compiled code, an array with no axes is a number.
    "changed(np.add.at, x, k, x)": ["0-d"],
    "rng().permutation(x)": ["0-d"],
}
