import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.compiled
def test_garch_fit_recovers_the_simulated_parameters(capsys):
    runpy.run_path(str(EXAMPLES / "fit_garch.py"), run_name="__main__")
    rows = {words[0]: words[-1] for words in map(str.split, capsys.readouterr().out.splitlines())}
    assert [float(rows[name]) for name in ("omega", "alpha", "beta")] == pytest.approx([0.1, 0.1, 0.8], abs=0.03)
