"""Each example runs as a script, draws its plot, and finds what another method finds."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.fft import dctn, idctn
from scipy.optimize import curve_fit
from scipy.stats import CensoredData, weibull_min

import satgrad as sg

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.chdir(tmp_path)


def run(name):
    """The script's globals."""
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
    return names


@pytest.mark.compiled
def test_garch_has_the_standard_errors_of_finite_differences(monkeypatch, capsys):
    names = run("fit_garch")
    estimate, covariance, returns = names["estimate"], names["covariance"], names["returns"]
    assert (np.abs(estimate - names["TRUE"]) < 3 * np.sqrt(np.diag(covariance))).all()

    # One standard error along any line adds a half to the negative log-likelihood.
    for k in range(3):
        step = 0.01 * covariance[k] / np.sqrt(covariance[k, k])
        values = [names["garch"](estimate + sign * step, returns) for sign in (-1, 0, 1)]
        assert np.diff(values, 2) / 0.01**2 == pytest.approx(1, rel=1e-3)

    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    names["plot"](estimate, covariance, returns)
    assert 'pip install ".[plot]"' in capsys.readouterr().out


@pytest.mark.compiled
def test_the_wave_speed_is_recovered():
    names = run("invert_wave")
    assert np.abs(names["found"].x - names["TRUE"]).max() < 0.025


@pytest.mark.compiled
def test_the_posterior_is_close_to_that_of_least_squares():
    names = run("sample_growth")
    draws, counts = names["chain"][:, :3], names["counts"]
    best, covariance = curve_fit(lambda _, *p: np.log(names["Growth"](*p).sizes(40)), None, np.log(counts), draws[0])
    errors = np.sqrt(np.diag(covariance))
    assert (np.abs(draws.mean(axis=0) - best) < 0.3 * errors).all()
    assert draws.std(axis=0) == pytest.approx(errors, rel=0.2)


@pytest.mark.compiled
def test_the_rule_file_keeps_the_gradient_and_removes_the_trigonometry():
    names = run("speed_up_chase")
    assert names["fitted"] == pytest.approx([7, -70, -20], abs=0.2)
    args = np.array([6.0, -60.0, 5.0]), *names["data"]
    np.testing.assert_allclose(np.hstack(names["fast"](*args)), np.hstack(names["plain"](*args)), rtol=1e-9)
    assert "atan2" in names["plain"].inspect(*args).term and "atan2" not in names["fast"].inspect(*args).term


@pytest.mark.compiled
def test_the_diode_obeys_its_equation_and_is_recovered():
    names = run("fit_diode")
    (saturation, ideality, resistance), volts = names["fitted"], names["volts"]
    amperes = names["current"](names["fitted"], volts)
    wanted = saturation * np.expm1((volts - amperes * resistance) / (ideality * names["THERMAL"]))
    assert amperes == pytest.approx(wanted, rel=1e-10)
    assert names["fitted"] == pytest.approx(names["TRUE"], rel=0.05)


@pytest.mark.compiled
def test_the_image_is_restored_with_the_gradient_that_is_worked_out_by_hand():
    names = run("restore_image")
    (seen, is_known), true = names["data"], names["TRUE"]
    assert np.std((names["restored"] - true)[~is_known]) < 0.1 * np.std(true)
    weights = dctn(true**2, norm="ortho")
    by_hand = 2 * is_known * (true**2 - seen) + 0.01 * idctn(weights / np.sqrt(weights**2 + 1e-5), norm="ortho")
    np.testing.assert_allclose(names["objective"]((true**2).ravel(), seen, is_known)[1], by_hand.ravel(), atol=1e-13)


@pytest.mark.compiled
@pytest.mark.sweep
def test_the_fit_on_a_cluster_is_the_fit_in_one_process(capsys):
    distributed, psutil = pytest.importorskip("dask.distributed"), pytest.importorskip("psutil")
    names = runpy.run_path(str(EXAMPLES / "fit_on_dask.py"))
    shards = [names["load_shard"](k) for k in range(8)]
    times, p = np.concatenate(shards), np.array([0.2, 1.1])

    def count_traces(dask_worker):
        from satgrad.driver import dispatch

        dask_worker.traces, trace = [], dispatch.trace
        dispatch.trace = lambda *args: dask_worker.traces.append(None) or trace(*args)

    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        client.run(count_traces)
        objective = names["summed"](client, sg.value_and_grad(names["weibull"]), client.scatter(shards))
        np.testing.assert_allclose(np.hstack(objective(p)), np.hstack(sg.value_and_grad(names["weibull"])(p, times)))
        names["main"](client)
        assert list(client.run(lambda dask_worker: len(dask_worker.traces)).values()) == [1, 1]
        sockets = [s for process in (psutil.Process(), *psutil.Process().children()) for s in process.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    shape, _, scale = weibull_min.fit(CensoredData.right_censored(times, times == names["STUDY_ENDS"]), floc=0)
    assert f"shape {shape:.3f} and scale {scale:.3f}" in capsys.readouterr().out
    assert Path("fit_on_dask.png").exists()
