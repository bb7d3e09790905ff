"""A few cases of each kind that `make fuzz` runs by the thousand."""

import pytest
from cases import drawn
from properties import CHECKS


@pytest.mark.parametrize(
    ("check", "seed"),
    [(check.__name__, 1000 * index + k) for index, check in enumerate(CHECKS) for k in range(1 + CHECKS[check] // 2)],
)
def test_random_program(check, seed):
    drawn(seed, check).run()


@pytest.mark.compiled
@pytest.mark.parametrize("check", ["value", "gradient", "pullback"])
def test_random_program_as_machine_code(check):
    assert drawn(len(check), check, is_compiled=True).run()
