"""Libraries that have primitives and loops of their own. `libraries.py` races these and more."""

import equinox
import jax
import numpy as np
import pytest
from conftest import assert_close
from libraries import adaptive_ode, equinox_recurrence, implicit_root

import abaca


@pytest.mark.parametrize("program", [adaptive_ode, equinox_recurrence, implicit_root])
def test_values_and_gradients_are_jaxs(command, program):
    function, *args = program()
    command.check(function, *args, tolerance=1e-3)


def test_a_failed_check_raises_its_own_message(command):
    def checked(x, which):
        return equinox.branched_error_if(x, x < 0, which, ["too low", 'far, "far" too low)'])

    assert_close(abaca.jit(checked)(1.0, 0), np.float32(1))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="error_if: too low"):
        abaca.jit(checked)(-1.0, 0).block_until_ready()
    with pytest.raises(RuntimeError, match=r"far, 'far' too low\)"):
        command.export(checked, -1.0, 1)("run")
