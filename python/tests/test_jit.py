"""`abaca.jit` beside `jax.jit`."""

import gc
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import assert_close

import abaca

X = np.float32([0.5, -1.0, 2.0])
UNALIGNED = np.frombuffer(b"\0" + X.tobytes(), "float32", offset=1)
LEAVES = [
    *(2, 2.5, True, np.float64(3), X, X.astype(float), X[::-1], np.eye(2, 3, dtype="int64").T, UNALIGNED),
    *(jnp.asarray(X, dtype) for dtype in ("bool", "uint8", "float16", "bfloat16", "float32")),
    *(jnp.asarray(2.5), jnp.zeros((0, 2)), jnp.arange(24.0).reshape(2, 3, 4)),
]


def assert_same(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    assert jax.tree.map(jax.typeof, got) == jax.tree.map(jax.typeof, want)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(got))
    assert_close(got, want, tolerance=0)


def test_results_have_jaxs_trees_and_types():
    def function(tree, *, key):
        return {
            "same": tree,
            "more": [jax.tree.map(lambda x: x * 2, tree), None, 1.0],
            "key": jax.random.split(key),
        }

    ours, theirs = abaca.jit(function), jax.jit(function)
    for tree in [*LEAVES[:4], {"all": LEAVES}]:
        assert_same(ours(tree, key=jax.random.key(0)), theirs(tree, key=jax.random.key(0)))
    with jax.enable_x64():
        assert_same(ours(LEAVES[:6], key=jax.random.key(0)), theirs(LEAVES[:6], key=jax.random.key(0)))


def test_the_gradient_by_an_integer_is_float0():
    gradient = abaca.jit(jax.grad(lambda n, x: n * x, allow_int=True))(3, 2.0)
    assert (gradient.dtype, gradient.shape) == (jax.dtypes.float0, ())


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": ["times"]}])
def test_each_signature_is_traced_once(options):
    traces = []

    @abaca.jit(**options)
    def repeated(x, times=1):
        traces.append(times)
        return jnp.tile(x, int(times))

    for _ in range(2):
        results = [repeated(X, 2), repeated(X, times=3), repeated(X), repeated(X[:1], 2), repeated(X, 2.0)]
        assert [len(result) for result in results] == [6, 9, 3, 2, 6]
    assert traces == [2, 3, 1, 2, 2.0]
    with pytest.raises(ValueError, match="hashable"):
        repeated(X, [2])


def test_it_decorates_methods_and_takes_jaxs_options():
    class Model:
        @abaca.jit(static_argnums=0, donate_argnums=1)
        def step(self, x):
            """Doubles."""
            return x * 2

    assert_close(Model().step(X), X * 2)
    assert Model.step.__doc__ == "Doubles."


def test_under_a_transformation_it_is_the_plain_function():
    plain = lambda x: jnp.sin(x).sum()
    ours = abaca.jit(plain)
    ours(X)
    for transform in (jax.grad, jax.vmap, jax.jit, abaca.jit):
        assert_close(transform(ours)(X), transform(plain)(X))
    assert str(jax.make_jaxpr(ours)(X)) == str(jax.make_jaxpr(plain)(X))
    assert jax.grad(lambda y: abaca.jit(lambda x: (x * y).sum())(X))(2.0) == X.sum()


def test_results_outlive_their_arguments_and_their_function():
    x = np.arange(4096, dtype="float32")
    results = abaca.jit(lambda x: (x, x[8:], x + 1, jnp.asarray(np.arange(64.0))))(x)
    x[:] = 0
    gc.collect()
    assert [float(result[-1]) for result in results] == [4095, 4095, 4096, 63]


def test_arguments_stay_intact_and_bad_ones_are_errors():
    x, ours = np.ones(4096, "float32"), abaca.jit(lambda x: x + 1)
    assert_close([ours(x), x], [np.full_like(x, 2), np.ones_like(x)])
    with pytest.raises(TypeError):
        ours("text")
    with pytest.raises(OverflowError):
        ours(2**40)
    ours(deleted := jnp.ones(2))
    deleted.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        ours(deleted)


def test_subnormals_are_kept_though_xla_flushes_them():
    x = np.full(2**20, 2e-38, "float32")
    np.testing.assert_array_equal(abaca.jit(lambda x: x / 4)(x), x / 4)


def test_a_plan_lives_while_jax_can_run_it():
    pending = jnp.linalg.matrix_power(jnp.eye(512), 1000)
    result = abaca.jit(jnp.trace)(pending)
    jax.clear_caches()
    gc.collect()
    assert result == 512
    doubled = abaca.jit(lambda x: x * 2)
    doubled(X)
    gc.collect()
    # An array that is committed to a device has the same trace, but is compiled anew.
    assert_close(doubled(jax.device_put(X, jax.devices()[0])), X * 2)


def test_a_plan_goes_with_its_function():
    def count():
        gc.collect()
        return sum(type(value) is abaca._jit._Number for value in gc.get_objects())

    before, function = count(), abaca.jit(lambda x: x + X)
    function(X)
    assert count() == before + 1
    del function
    assert count() == before


def run(script):
    prelude = "import os, resource, signal, threading, abaca, jax, jax.numpy as jnp, numpy as np\n"
    line = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_dense_arguments_are_not_copied():
    script = """
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        ones = np.ones(2**25, "float32")
        aligned = ones[-ones.ctypes.data % 64 // 4 :]
        arrays = jax.block_until_ready([aligned, jnp.ones(2**25), jnp.ones(2**26, "bfloat16")])
        before = peak()
        print(*abaca.jit(lambda xs, i: [x[i] for x in xs])(arrays, 7), (peak() - before) // 2**16)
    """
    assert run(script) == ["1.0", "1.0", "1", "0"]


def test_an_array_may_be_spread_over_devices():
    script = """
        jax.config.update("jax_num_cpu_devices", 2)
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
        print(abaca.jit(jnp.sum)(jax.device_put(jnp.arange(4), rows)))
    """
    assert run(script) == ["6"]


def test_ctrl_c_stops_an_endless_loop_while_other_threads_run():
    # The thread that sends the signals needs the GIL, and the second handler asks for the call to go on.
    script = """
        halve = abaca.jit(lambda x: jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x))
        halve(6.0)
        def press():
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        def impatient(*_):
            raise TimeoutError
        signal.signal(signal.SIGINT, impatient)
        try:
            press()
            halve(np.inf)
        except TimeoutError:
            print("impatient")
        def patient(*_):
            print("patient")
            signal.signal(signal.SIGINT, signal.default_int_handler)
            press()
        signal.signal(signal.SIGINT, patient)
        try:
            press()
            halve(np.inf)
        except KeyboardInterrupt:
            print("stopped", halve(6.0))
    """
    assert run(script) == ["impatient", "patient", "stopped", "0.75"]


def test_ctrl_c_stops_a_loop_on_another_thread():
    script = """
        halve = abaca.jit(lambda x: jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x))
        def work():
            try:
                halve(np.inf).block_until_ready()
            except Exception as error:
                print("cancelled" in str(error))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
        (thread := threading.Thread(target=work)).start()
        while thread.is_alive():
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                thread.join(0.1)
    """
    assert run(script) == ["True"]
