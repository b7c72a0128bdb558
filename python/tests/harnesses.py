"""Runs the primitive harnesses that JAX ships through `abaca.jit`, and counts those that agree with JAX.

Usage: python harnesses.py [TEXT]...   runs those whose name holds any TEXT. It needs `absl-py` and `scipy`.
"""

import collections
import sys
import warnings

import jax
import numpy as np
from jax._src.internal_test_util import test_harnesses

import abaca

# As a share of an array's largest value, by the size of an element.
TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-9}


def plain(array):
    return np.asarray(
        jax.random.key_data(array) if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) else array
    )


def agrees(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if not jax.dtypes.issubdtype(want.dtype, np.inexact):
        return np.array_equal(got, want)
    tolerance, got, want = TOLERANCES[want.real.itemsize], got.astype(complex), want.astype(complex)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=tolerance * scale + 1e-30, equal_nan=True)


def outcome(harness):
    """`None` if JAX itself cannot run the harness."""
    args = harness.dyn_args_maker(np.random.RandomState(0))
    try:
        got, refusal = abaca.jit(harness.dyn_fun)(*args), None
    except Exception as error:
        got, refusal = None, error
    # To compile is most of the time, so a refusal is not checked against JAX.
    if isinstance(refusal, abaca.Error):
        return "refused: " + str(refusal).partition(", ")[0]
    try:
        want = jax.jit(harness.dyn_fun)(*args)
    except Exception:
        return None
    if refusal:
        return f"CRASHED: {refusal!r}"
    pairs = zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True)
    return "passed" if all(agrees(plain(ours), plain(theirs)) for ours, theirs in pairs) else "DIFFERS"


def main(texts):
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for count, harness in enumerate(test_harnesses.all_harnesses):
        if harness.filter("cpu") and any(text in harness.fullname for text in texts):
            if result := outcome(harness):
                counts[result] += 1
            if result and result.startswith(("CRASHED", "DIFFERS")):
                print(harness.fullname, result, flush=True)
            if count % 100 == 0:
                jax.clear_caches()
    for result, count in counts.most_common():
        print(f"{count:5} {count / counts.total():6.1%} {result}")


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
