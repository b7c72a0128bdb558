"""The rows in JAX, each under `jit`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import simulations
from jax import lax, nn
from rows import EPSILON, Row, Spelling

VERSION = jax.__version__
DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}

configure: Callable[[str, Any], None] = jax.config.update
configure("jax_platforms", "cpu")
# Each result is waited for, so handing a call to another thread would only add time.
configure("jax_cpu_enable_async_dispatch", False)


def conv(images: Any, kernels: Any, stride: int) -> Any:
    half = kernels.shape[-1] // 2
    return lax.conv_general_dilated(images, kernels, (stride, stride), [(half, half)] * 2)


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return nn.standardize(x, epsilon=EPSILON) * weight + bias


def cross_entropy(logits: Any, labels: Any) -> Any:
    return -nn.log_softmax(logits)[jnp.arange(len(labels)), labels].mean()


def convnet(first: Any, second: Any, weights: Any, images: Any, labels: Any) -> Any:
    hidden = nn.relu(conv(nn.relu(conv(images, first, 2)), second, 2))
    return cross_entropy(hidden.reshape(len(labels), -1) @ weights, labels)


def attention(queries: Any, keys: Any, values: Any) -> Any:
    return jnp.square(nn.softmax(queries * queries.shape[-1] ** -0.5 @ keys.mT) @ values).mean()


def recurrent(weights: Any, state: Any, xs: Any) -> Any:
    last, _ = lax.scan(lambda h, x: (jnp.tanh(h @ weights + x), None), state, xs)
    return jnp.square(last).mean()


def stencil(plate: Any) -> Any:
    # The gradient of `pad` with repeated edges is twenty times slower than this.
    tall = jnp.concatenate([plate[:1], plate, plate[-1:]])
    wide = jnp.concatenate([plate[:, :1], plate, plate[:, -1:]], 1)
    around = tall[:-2] + tall[2:] + wide[:, :-2] + wide[:, 2:]
    return jnp.square(plate + (around - plate * 4) * 0.2).sum()


def function_of(row: Row) -> Callable[..., Any] | None:
    axes, size, window = row.axes, row.size, (1, 1, 2, 2)
    table: dict[str, Callable[..., Any]] = {
        "sum": lambda x: x.sum(axes),
        "mean": lambda x: x.mean(axes),
        "max": lambda x: x.max(axes),
        "argmax": lambda x: x.argmax(axes[0]),
        "erf": lax.erf,
        "cumsum": lambda x: x.cumsum(axes[0]),
        "take": lambda table, rows: table[rows],
        "segment_sum": lambda x, segments: jax.ops.segment_sum(x, segments, size),
        "sort": lambda x: jnp.sort(x, axes[0], stable=False),
        "argsort": lambda x: jnp.argsort(x, axes[0], stable=False),
        "conv": lambda images, kernels: conv(images, kernels, size),
        "max_pool": lambda x: lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID"),
        "softmax": nn.softmax,
        "layer_norm": layer_norm,
        "mlp": lambda w1, b1, w2, b2, x, labels: cross_entropy(nn.relu(x @ w1 + b1) @ w2 + b2, labels),
        "convnet": convnet,
        "attention": attention,
        "norm_gelu": lambda *operands: jnp.square(nn.gelu(layer_norm(*operands))).mean(),
        "logsumexp": nn.logsumexp,
        "recurrent": recurrent,
        "stencil": stencil,
        "oscillator": lambda parameters: simulations.oscillator(parameters, size),
        "garch": simulations.garch,
        "kalman": simulations.kalman,
        "warping": simulations.warping,
        "kepler": simulations.kepler,
        "orbits": lambda start: simulations.orbits(start, size),
        "fft": lambda x: jnp.fft.fft(lax.complex(x[:, 0], x[:, 1])).real,
        "cholesky": jnp.linalg.cholesky,
        "solve": jnp.linalg.solve,
        "qr": lambda x: jnp.abs(jnp.linalg.qr(x)[0]),
        "eigh": lambda x: jnp.linalg.eigh(x)[0],
        "svd": lambda x: jnp.linalg.svd(x)[1],
    }
    same_name = ("add", "multiply", "exp", "log", "sin", "sqrt", "tanh", "copy", "matmul")
    return getattr(jnp, row.operation) if row.operation in same_name else table.get(row.operation)


def spell(row: Row) -> list[Spelling]:
    function = function_of(row)
    if function is None or row.mode == "taped":
        return []
    configure("jax_enable_x64", row.inputs[0].dtype == "f64")

    # JAX has no views, so a view is taken inside the compiled function, where it can be fused away.
    def value(*stored: Any) -> Any:
        return function(*(x.view(array, jnp.transpose) for x, array in zip(row.inputs, stored, strict=True)))

    def value_and_gradients(*stored: Any) -> list[Any]:
        loss, gradients = jax.value_and_grad(value, range(row.gradients))(*stored)
        return [loss, *gradients]

    stored = [jax.device_put(x.stored.astype(jnp.dtype(DTYPES.get(x.dtype, "int32")))) for x in row.inputs]
    if row.gradients:
        both = jax.jit(value_and_gradients)

        def wait_for_all(*arrays: Any) -> list[Any]:
            return [result.block_until_ready() for result in both(*arrays)]

        return [Spelling(wait_for_all, stored, lambda results: [np.asarray(x) for x in results])]
    alone = jax.jit(value)
    return [Spelling(lambda *arrays: alone(*arrays).block_until_ready(), stored, lambda x: [np.asarray(x)])]
