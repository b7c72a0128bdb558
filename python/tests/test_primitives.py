"""Primitives that are expanded, and parameters that change a result."""

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import assert_close
from jax import lax, random
from jax.experimental import sparse
from jax.experimental.ode import odeint
from jax.interpreters import mlir
from jax.scipy import special

import abaca

X = np.float32([0.5, 1.0, 2.0])
MATRIX = np.float32([[4, 1, 0], [1, 3, 0], [0, 0, 2]])
KEY = random.key(3)


def root(x):
    def newton(f, y):
        return lax.while_loop(lambda y: abs(f(y)) > 1e-5, lambda y: y - f(y) / jax.grad(f)(y), y)

    return lax.custom_root(lambda y: y**3 - x.sum(), 1.0, newton, lambda g, y: y / g(1.0))


def with_reference(x):
    total = jax.new_ref(jnp.zeros(3))
    lax.fori_loop(0, 3, lambda i, _: total.__setitem__(i, x[i] * x[2 - i]), None)
    return total[...]


DIFFERENTIABLE = {
    "conjugate gradients": lambda x: jax.scipy.sparse.linalg.cg(MATRIX + jnp.diag(x), x, tol=1e-7)[0],
    "root": root,
    "odeint": lambda x: odeint(lambda y, _, k: -k * y, x, jnp.float32([0, 1]), x, rtol=1e-6, atol=1e-6),
    "gamma sampler": lambda x: random.gamma(KEY, x),
    "incomplete gamma": lambda x: special.gammainc(x, x + 1),
    "incomplete beta": lambda x: special.betainc(2.5, 7.0, x / 3),
    "rules of jax.scipy": lambda x: special.log_ndtr(x) + special.xlogy(x, x) + jnp.sinc(x - 1),
    "sparse product": lambda x: sparse.BCOO((x, np.int32([[0, 1], [2, 2], [1, 0]])), shape=(3, 3)) @ x,
    "compressed rows": lambda x: (
        sparse.BCSR((x, np.int32([1, 0, 2]), np.int32([0, 1, 2, 3])), shape=(3, 3)) @ x
    ),
    "polygamma": lambda x: special.polygamma(2, x + 1) + special.zeta(3.0, x + 1) + special.i1e(x),
    "tridiagonal": lambda x: lax.linalg.tridiagonal_solve(x.at[0].set(0), x - 1, x.at[2].set(0), x[:, None]),
    "spectrum": lambda x: jnp.fft.irfft(jnp.fft.rfft(x, 134) ** 2 * (1 - 2e-3j))[:5],
    "complex loop": lambda x: abs(lax.scan(lambda z, x: (jnp.sqrt(z * x + 1j), z), 1j, x)[1]),
    "complex solve": lambda x: jnp.linalg.solve(MATRIX + 1j * jnp.diag(x), x * np.complex64([1, 1j, 2])).imag,
    "softmax": jax.nn.softmax,
    "platforms": lambda x: lax.platform_dependent(
        x, cpu=jnp.sin, default=lambda x: x.astype(jnp.float8_e5m2).astype(x.dtype)
    ),
    "reference": with_reference,
    "rounded": lambda x: lax.reduce_precision(x / 7, 5, 3) * 1.1,
}


@pytest.mark.parametrize("function", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_values_and_gradients_are_jaxs(command, function):
    command.check(lambda x: jnp.sum(function(x) ** 2), X, tolerance=1e-4)


def test_complex_inputs_and_gradients_are_jaxs(command):
    z = X + 1j * X[::-1]
    command.check(lambda z, x: jnp.sum(jnp.tanh(z * x).imag + abs(z.prod())), z, X, tolerance=1e-4)
    assert_close(abaca.jit(lambda z: z.conj() / z[::-1])(z), z.conj() / z[::-1], tolerance=1e-6)


@pytest.mark.parametrize(
    "factor", [lambda a: jnp.linalg.qr(a, "complete")[0], lambda a: jnp.linalg.svd(a)[0]]
)
def test_a_full_factor_has_no_derivative(command, factor):
    command.export(lambda a: (factor(a) ** 2).sum(), MATRIX[:, :2])
    assert_close(command("run"), np.float32(3))
    with pytest.raises(RuntimeError, match="not unique"):
        command("grad")


def draws(key):
    bits = [random.bits(key, (5,), dtype) for dtype in ("uint8", "uint32")]
    return (
        bits,
        random.split(key, 3),
        random.fold_in(key, 7),
        random.poisson(key, X),
        random.randint(key, (4,), 0, 9),
    )


@pytest.mark.parametrize("is_partitionable", [True, False])
def test_the_generators_settings_are_followed(is_partitionable):
    with jax.threefry_partitionable(is_partitionable):
        assert_close(abaca.jit(draws)(KEY), jax.jit(draws)(KEY), tolerance=0)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_reduce_precision_rounds_as_jax_does(dtype):
    x = np.append(np.geomspace(1e-7, 6e4, 200), [0, -0.0, np.inf, np.nan, -1.0625, 1.1875]).astype(dtype)
    rounded = lambda x: [lax.reduce_precision(x, *bits) for bits in [(5, 10), (4, 3), (8, 0), (2, 30)]]
    assert_close(abaca.jit(rounded)(x), jax.jit(rounded)(x), tolerance=0)


def test_top_k_orders_zeros_and_nan():
    x = np.float32([1, -0.0, np.nan, 0.0, np.inf, -0.0, np.nan, -np.inf])
    assert_close(abaca.jit(lambda x: lax.top_k(x, 8))(x), lax.top_k(x, 8), tolerance=0)


def test_a_bit_cast_may_change_the_width():
    casts = lambda x: (
        bytes := lax.bitcast_convert_type(x, "int8"),
        lax.bitcast_convert_type(bytes, "uint32"),
    )
    assert_close(abaca.jit(casts)(-X / 7), casts(-X / 7), tolerance=0)


def test_an_algorithm_rounds_a_products_operands():
    x = np.float32([[1 + 2**-10]])
    assert abaca.jit(lambda x: jnp.dot(x, x, precision=lax.DotAlgorithmPreset.BF16_BF16_F32))(x) == 1


def test_a_users_primitive_is_not_taken_for_its_namesake():
    primitive = jax.extend.core.Primitive("exp")
    primitive.def_abstract_eval(lambda x: x)
    with pytest.raises(abaca.Error, match="exp: .* test_primitives.py"):
        abaca.jit(lambda x: primitive.bind(x))(X)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: -x, multiple_results=False))
    assert_close(abaca.jit(lambda x: primitive.bind(x))(X), -X)


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x: jax.debug.print("{}", x), "debug_"),
        (lambda x: jnp.linalg.eig(jnp.diag(x)), "eig"),
        (lambda x: jax.lax.linalg.hessenberg(jnp.diag(x)), "hessenberg"),
        (lambda x: random.bits(random.key(0, impl="rbg")), "key<rbg>"),
        (lambda x: x.astype(jnp.float8_e5m2), "e5m2"),
        (lambda x: jnp.dot(x, x, precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X3), "precision="),
    ],
)
def test_what_cannot_be_done_is_named_with_its_line(function, words):
    with pytest.raises(abaca.Error, match=f"{words}.*test_primitives.py:{function.__code__.co_firstlineno}"):
        abaca.jit(function)(X)
