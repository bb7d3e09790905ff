import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import satgrad as sg
from satgrad.runtime import unions
from satgrad.sparse import patterns
from satgrad.sparse.colouring import colouring, recover


def point(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def differences(f, x, *rest):
    """The Jacobian, by central differences of plain Python."""
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.column_stack([np.ravel(np.subtract(f(x + h, *rest), f(x - h, *rest))) / 2e-6 for h in steps])


def assert_matches(matrix, expected, is_tight=True):
    assert isinstance(matrix, scipy.sparse.csr_array) and matrix.has_canonical_format
    np.testing.assert_allclose(matrix.toarray(), expected, rtol=1e-6, atol=1e-7)
    assert not is_tight or matrix.nnz == np.count_nonzero(expected)
    assert matrix.indices.dtype == np.int32


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def neighbours(x):
    return x[1:] * x[:-1]


def diffusion(u):
    u = u.copy()
    for _ in range(2):
        u[1:-1] += 0.1 * (u[2:] ** 2 - 2.0 * u[1:-1] + u[:-2])
    return u


def laplacian(u):
    return np.exp(u[1:-1, 1:-1]) - u[2:, 1:-1] - u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2]


def overwrites(x):
    y = np.ones(len(x))
    y[1:] = x[1:] * x[0]
    y[2], y[3] = 7.0, y[4]
    return y


def joined(x):
    return np.concatenate((x[:2] ** 2, np.ones(2), np.where(np.arange(len(x)) % 2 == 0, x, x[::-1])))


def until_small(x):
    y = np.empty(len(x) - 1)
    for i in range(len(y)):
        value = 9.0 * x[i]
        while value > 1.0:
            value /= 1.0 + x[i + 1]
        y[i] = value
    return y


def product_of(x, first, count):
    return x[first] if count == 1 else np.sin(x[first]) * product_of(x, first + 1, count - 1)


def recursive(x):
    return np.array([product_of(x, i, 3) for i in range(len(x) - 2)])


def relay(a, b, depth):
    """Its result depends on one argument here, and on the other only further down."""
    return a if depth == 0 else a * product_of(np.array([b, b]), 0, depth) + 0.5 * relay(b, a, depth - 1)


def relayed(x):
    return np.array([relay(x[i], x[i + 1], 2) + relay(1.0, x[i + 2], 1) for i in range(len(x) - 2)])


def checkpointed(u):
    u = u.copy()
    for _ in sg.checkpoint(range(3)):
        u[1:] += 0.1 * np.sin(u[:-1])
    return u


def as_list(x):
    return [x[i] * x[i - 1] for i in range(len(x))]


def held(x):
    return x * np.floor(10.0 * x[::-1])


def cube(x):
    return x**3


@sg.derivative(of=cube)
def cube_vjp(x):
    return cube(x), lambda ct: 3.0 * x * x * ct


def custom(x):
    return cube(x[1:] - 2.0 * x[:-1])


BAND = np.eye(7) + np.eye(7, k=2)


def banded_product(x):
    return BAND @ np.sin(x)


def cumulative(x):
    return np.cumsum(x * x)


def block_solves(x):
    blocks = [np.linalg.solve(np.outer(x[k : k + 2], x[k : k + 2]) + np.eye(2), x[k + 1 : k + 3]) for k in (0, 4)]
    return blocks[0][0], blocks[1][1], np.linalg.det(x[:4].reshape(2, 2))


def bordered(x):
    y = x * x[0]
    y[0] = np.sum(x * x)
    return y


@pytest.mark.parametrize(
    "f",
    [
        *(
            neighbours,
            diffusion,
            overwrites,
            joined,
            until_small,
            recursive,
            relayed,
            checkpointed,
            as_list,
            held,
            custom,
        ),
        *(banded_product, cumulative, block_solves, bordered, np.sin, rosenbrock),
    ],
)
def test_jacobians_match_differences_and_store_nothing_more(f):
    assert_matches(sg.sparse_jacobian(f)(point(7)), differences(f, point(7)))


@pytest.mark.parametrize("f", [diffusion, until_small, recursive, custom, banded_product])
@pytest.mark.sweep
def test_hessians_match_differences_of_the_gradient(f):
    def energy(x):
        return np.sum(f(x) ** 2)

    assert_matches(sg.sparse_hessian(energy)(point(7)), differences(sg.grad(energy), point(7)))


@pytest.mark.compiled
@pytest.mark.sweep
def test_compiled_hessian_of_rosenbrock():
    hessian = sg.sparse_hessian(rosenbrock)
    for x in (point(3000), np.zeros(3000), point(10)):
        matrix = hessian(x)
        assert matrix.nnz == 3 * len(x) - 2 and hessian.colours(x) == (3, 0)
        assert abs(matrix - scipy.sparse.csr_array(scipy.optimize.rosen_hess(x))).max() < 1e-10


@pytest.mark.compiled
def test_compiled_branches():
    jacobian, x = sg.sparse_jacobian(upwind), point(300)
    for _ in range(2):
        assert_matches(jacobian(x), sg.jacfwd(upwind)(x))
        x = x[::-1].copy()


def test_a_grid_is_flattened_in_c_order():
    jacobian, u = sg.sparse_jacobian(laplacian), point(8, 9)
    assert_matches(jacobian(u), differences(laplacian, u))
    assert_matches(jacobian(np.asfortranarray(u)), differences(laplacian, u))
    assert sum(jacobian.colours(u)) <= 7


@pytest.mark.parametrize(
    ("f", "is_tight"),
    [
        (lambda a: a @ a.T, True),
        (lambda a: BAND[:4, :4] @ np.sin(a) @ BAND[:4, :4].T, True),
        (lambda a: np.linalg.solve(np.eye(4) + 0.1, a), True),
        (lambda a: np.linalg.inv(a + np.eye(4)), True),
        (lambda a: np.linalg.cholesky(a @ a.T + np.eye(4)), False),
        (lambda a: np.linalg.eigvalsh(a), False),
        (sg.grad(lambda a: np.sum((a @ BAND[:4, :4]) ** 3) + np.linalg.slogdet(a[:2, :2])[1]), True),
    ],
)
def test_operations_on_matrices(f, is_tight):
    assert_matches(sg.sparse_jacobian(f)(point(4, 4, seed=2)), differences(f, point(4, 4, seed=2)), is_tight)


def test_float32_with_more_sets_than_one_digit_can_number(monkeypatch):
    monkeypatch.setattr(patterns, "_DIGIT_BITS", 2)
    matrix = sg.sparse_jacobian(neighbours)(point(9).astype(np.float32))
    assert_matches(matrix, differences(neighbours, point(9)))
    assert matrix.dtype == np.float32


def test_a_function_prints_once_and_draws_once(capsys):
    def f(x, rng):
        print("called")
        y = x * x[rng.integers(len(x))]
        y[0] = rng.normal() * np.sum(x)
        return y

    jacobian, x = sg.sparse_jacobian(f), point(20)
    ours, theirs = np.random.default_rng(1), np.random.default_rng(1)
    for _ in range(3):
        matrix = jacobian(x, ours)
        assert capsys.readouterr().out == "called\n"
        assert_matches(matrix, differences(lambda x: f(x, copy.deepcopy(theirs)), x))
        f(x, theirs), capsys.readouterr()
    assert ours.random() == theirs.random()


def test_structures_are_flattened_in_order():
    def f(n, p, scale):
        return {"a": p["w"] * scale, "count": n, "b": (p["c"] ** n, 1.0)}

    matrix = sg.sparse_jacobian(f, (1, 2))(2, {"w": np.array([1.0, 2.0]), "name": "x", "c": 3.0}, scale=5.0)
    assert_matches(matrix, [[5, 0, 0, 1], [0, 5, 0, 2], [0, 0, 6, 0], [0, 0, 0, 0]])


def test_a_dense_row_and_column_need_few_colours():
    def arrowhead(x):
        return np.sum((x[1:] * x[0]) ** 2)

    x, hessian, jacobian = point(60), sg.sparse_hessian(arrowhead), sg.sparse_jacobian(bordered)
    assert_matches(hessian(x), differences(sg.grad(arrowhead), x))
    assert_matches(jacobian(x), differences(bordered, x))
    assert hessian.colours(x) == jacobian.colours(x) == (2, 1)


# ---- No pattern goes stale


def upwind(x):
    y = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        if x[i] > 1.0:
            y[i] = x[i] * x[i - 1]
        else:
            y[i] = 1e-30 * x[i + 1]
    return y


@pytest.mark.parametrize("f", [upwind, lambda x: np.where(x > 1.0, x[::-1], x**2), lambda x: x * x[np.argmax(x)]])
def test_each_point_gets_the_pattern_of_its_own_path(f):
    jacobian = sg.sparse_jacobian(f)
    for x in (point(8), point(8) + 1e-9, point(8, seed=1), point(5), point(8)):
        assert_matches(jacobian(x), differences(f, x))


def test_indices_and_matrices_changed_in_place_are_seen():
    index, matrix = np.array([0, 1, 2]), np.eye(3)

    def f(x, index):
        return matrix @ x[index] ** 2

    jacobian, x = sg.sparse_jacobian(f), point(5)
    for change, place, value in ((index, 0, 0), (index, 1, 4), (matrix, (2, 0), 3.0)):
        change[place] = value
        assert_matches(jacobian(x, index), differences(f, x, index))


def test_an_entry_that_happens_to_be_zero_is_in_the_pattern():
    def f(x, t, weights):
        return t * weights * x[1:, 0] * x[:-1, 1]

    pattern = sg.sparse_jacobian(f).pattern(np.zeros((4, 2)), 0.0, np.zeros(3))
    args = point(4, 2), 2.0, point(3)
    assert pattern.dtype == bool and pattern.nnz == 6
    assert_matches(sg.sparse_jacobian(f, pattern=pattern)(*args), differences(f, *args))


def test_changing_a_result_does_not_change_the_next():
    jacobian = sg.sparse_jacobian(neighbours)
    jacobian(np.zeros(5)).eliminate_zeros()
    jacobian.pattern(np.zeros(5)).indices[:] = 0
    assert_matches(jacobian(point(5)), differences(neighbours, point(5)))


def test_a_differential_that_branches_on_its_tangent_counts_as_dense():
    def shift(x):
        return x[::-1].copy()

    @sg.derivative(of=shift, kind="jvp")
    def shift_jvp(x):
        def differential(dx):
            dy = np.zeros(len(dx))
            for i in range(len(dx)):
                if dx[i] <= 1.0:
                    dy[-1 - i] = dx[i]
            return dy

        return shift(x), differential

    assert_matches(sg.sparse_jacobian(shift)(point(4)), np.eye(4)[::-1], is_tight=False)


# ---- Patterns that are given


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, scipy.sparse.csc_matrix, scipy.sparse.coo_array])
def test_the_result_stores_the_given_entries(form):
    matrix = sg.sparse_jacobian(neighbours, pattern=form(np.triu(np.ones((4, 5)))))(point(5))
    assert_matches(matrix, differences(neighbours, point(5)), is_tight=False)
    assert matrix.nnz == 14


def test_a_pattern_that_misses_an_entry_is_an_error_however_small_that_is():
    x = np.full(4, 2.0)
    jacobian = sg.sparse_jacobian(upwind, pattern=sg.sparse_jacobian(upwind).pattern(x))
    assert_matches(jacobian(x), differences(upwind, x))
    with pytest.raises(ValueError, match="misses the entry at row 2, column 3"):
        jacobian(np.array([2.0, 2.0, 0.5, 2.0]))


def test_a_pattern_may_leave_out_what_cancels():
    def f(x):
        return x * x + (x[0] - x[0] * 1.0) * np.sum(x)

    assert_matches(sg.sparse_jacobian(f, pattern=np.eye(4))(point(4)), np.diag(2 * point(4)))


def test_bad_input():
    with pytest.raises(ValueError, match=r"shape \(5, 5\), but the derivative has shape \(4, 5\)"):
        sg.sparse_jacobian(neighbours, pattern=np.eye(5))(point(5))
    with pytest.raises(ValueError, match="must be a matrix"):
        sg.sparse_jacobian(neighbours, pattern=[1, 2])
    with pytest.raises(TypeError, match="pattern must be"):
        sg.sparse_jacobian(neighbours, pattern="banded")
    with pytest.raises(TypeError, match="unexpected keyword `patern`"):
        sg.sparse_hessian(rosenbrock, patern=None)
    with pytest.raises(TypeError, match="pass a float"):
        sg.sparse_jacobian(neighbours)(np.arange(4))
    with pytest.raises(TypeError, match="at least one"):
        sg.sparse_jacobian(neighbours, ())
    with pytest.raises(TypeError, match="one number"):
        sg.sparse_hessian(neighbours)(point(4))
    with pytest.raises(IndexError):
        sg.sparse_jacobian(lambda x, index: x[index])(point(4), np.array([4]))
    with pytest.raises(sg.UnsupportedError, match="use `jacobian`"):
        sg.jit(lambda x: sg.sparse_jacobian(neighbours)(x))(point(4))


def test_empty_and_constant_functions():
    assert sg.sparse_jacobian(np.sin)(np.zeros(0)).shape == (0, 0)
    assert_matches(sg.sparse_jacobian(lambda x: np.ones(2))(point(3)), np.zeros((2, 3)))
    assert_matches(sg.sparse_hessian(np.sum)(point(3)), np.zeros((3, 3)))


@pytest.mark.parametrize("options", [{"optimize": False}, {"math": "exact"}, {"math": "algebra"}])
def test_options(options):
    assert_matches(sg.sparse_jacobian(joined, **options)(point(6)), differences(joined, point(6)))


def test_it_pickles_inspects_and_serves_several_threads():
    jacobian = pickle.loads(pickle.dumps(sg.sparse_jacobian(upwind)))
    points = [point(6 + seed % 2, seed=seed) for seed in range(12)]
    assert "def kernel" in jacobian.inspect(points[0]).source
    jacobian(points[0])
    with ThreadPoolExecutor(3) as pool:
        for x, matrix in zip(points, pool.map(jacobian, points)):
            assert_matches(matrix, differences(upwind, x))


# ---- The algorithms


@pytest.mark.parametrize("seed", range(6))
def test_members_of_random_unions(seed):
    rng, inputs = np.random.default_rng(seed), 100
    sets, operands = [set(), *({k} for k in range(inputs))], []
    for _ in range(600):
        operands.append([rng.integers(1, len(sets)), rng.integers(max(1, len(sets) - 3**seed), len(sets))])
        sets.append(sets[operands[-1][0]] | sets[operands[-1][1]])
    offsets, indices = unions.members(np.array(operands), inputs, np.arange(len(sets)))
    assert [sorted(row) for row in np.split(indices, offsets[1:-1])] == list(map(sorted, sets))


@pytest.mark.parametrize("density", [0.01, 0.1, 0.9])
@pytest.mark.parametrize("use_rows", [False, True])
def test_colours_recover_random_matrices(density, use_rows):
    matrix = point(90, 80) * (point(90, 80, seed=1) < 0.5 + density)
    matrix[3], matrix[:, 5] = 2.0, 3.0
    sparse = scipy.sparse.csr_array(matrix)
    entries = np.full(sparse.nnz, np.nan)
    for sweeps, oriented in zip(colouring(sparse, use_rows), (matrix, matrix.T)):
        recover(entries, sweeps, oriented.dot, oriented.shape[1])
    np.testing.assert_array_equal(entries, sparse.data)
