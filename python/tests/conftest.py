import os
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

import abaca

COMMAND = os.environ.get("ABACA_COMMAND", Path(__file__).parents[2] / "target/debug/abaca")


def plain(leaf):
    """A leaf as it goes into NumPy's files."""
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def assert_close(got, want, tolerance=1e-5):
    """The same types and integers, and floats within a share of each array's largest."""
    for ours, theirs in zip(*(map(plain, jax.tree.leaves(tree)) for tree in (got, want)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if tolerance and jax.dtypes.issubdtype(theirs.dtype, np.inexact):
            ours, theirs = ours.astype(complex), theirs.astype(complex)
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)


class Command:
    """The `abaca` command, on files in one folder."""

    def __init__(self, folder):
        self.program, self.inputs, self.output = (folder / name for name in ("f.abaca", "in.npz", "out.npz"))

    def export(self, function, *args):
        abaca.export(self.program, function, *args)
        np.savez(self.inputs, *map(plain, jax.tree.leaves(args)))
        return self

    def __call__(self, verb, *flags):
        """The outputs, or a `RuntimeError` with what the command printed."""
        line = [COMMAND, verb, self.program, "--inputs", self.inputs, "--output", self.output, *flags]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        if done.returncode:
            raise RuntimeError(done.stderr)
        with np.load(self.output) as arrays:
            outputs = [arrays[f"arr_{position}"] for position in range(len(arrays))]
        return [array.view(jax.numpy.bfloat16) if array.dtype.kind == "V" else array for array in outputs]

    def check(self, function, *args, tolerance=1e-5):
        """Holds the value, and the gradient by the first argument, against JAX's."""
        wrt = ",".join(map(str, range(len(jax.tree.leaves(args[0])))))
        want = jax.jit(jax.value_and_grad(function))(*args)
        assert_close(self.export(function, *args)("grad", "--wrt", wrt), want, tolerance)
        assert_close(abaca.jit(jax.value_and_grad(function))(*args), want, tolerance)


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)
