"""Rewrites an equation of any release of JAX as one that the Rust reader knows."""

import functools
import inspect
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax._src.interpreters import mlir
from jax._src.lax import lax as lax_internal
from jax._src.random import core as samplers
from jax._src.random import prng
from jax.extend.core import Primitive

from ._jaxprs import Atom, Equation, Function

# JAX defines these in Python too, but they are the reader's to run or to refuse.
READERS_OWN = frozenset(
    "argmax argmin conj cumlogsumexp cummax cummin cumprod cumsum logistic lu qr scan "
    "select_and_gather_add select_and_scatter_add threefry2x32 tridiagonal_solve".split()
)
CALLS = frozenset("call closed_call composite eval_jaxpr jit xla_metadata_call".split())
IDENTITIES = frozenset(
    "layout_constraint relayout stage with_memory_space_constraint xla_metadata_value".split()
)
DTYPES = {"BF16": jnp.bfloat16, "F16": jnp.float16, "F32": jnp.float32, "F64": jnp.float64}


@dataclass(frozen=True)
class Use:
    """A primitive of the reader's, with its parameters."""

    name: str
    parameters: dict[str, Any]
    operands: Sequence[Atom]


@dataclass(frozen=True)
class Custom:
    """A call that is differentiated by a rule, which leaves out the first `captured` operands."""

    body: Function
    captured: int = 0


def rewrite(equation: Equation) -> Use | Custom:
    primitive, parameters, operands = equation.primitive, dict(equation.params), equation.invars
    # A user's own primitive may have any name.
    name = primitive.name if primitive in _jax_primitives() else None

    def call(body: Any, arguments: Sequence[Atom] = operands) -> Use:
        return Use("jit", {"jaxpr": body, "name": parameters.get("name")}, arguments)

    def trace(definition: Callable[..., Any]) -> Function:
        with equation.ctx.manager:
            return Function.trace(lambda operands: definition(*operands), operands)

    if name in CALLS:
        return call(parameters["jaxpr"] if "jaxpr" in parameters else parameters["call_jaxpr"])
    if name in ("custom_jvp_call", "custom_vjp_call"):
        return Custom(Function.of(parameters["call_jaxpr"]), parameters["num_consts"])
    if name == "cond" and (platforms := parameters.get("branches_platforms")):
        ours = next(i for i, names in enumerate(platforms) if names is None or "cpu" in names)
        return call(parameters["branches"][ours], operands[1:])
    if name == "pure_callback" and (check := _equinox_check(equation)):
        return check
    if name and (definition := _composition(name, equation)):
        return call(trace(definition))
    if name not in READERS_OWN and (definition := _definition(name, equation)):
        return Custom(trace(definition))
    if name is None:
        why = "this primitive is neither one that Abaca knows nor defined in Python"
        return Use("refused", {"name": primitive.name, "why": why}, [])
    if name == "scan" and "ft_in" in parameters:
        constants, carries, _ = parameters.pop("ft_in").update(operands).unpack()
        parameters |= {"num_consts": len(list(constants)), "num_carry": len(list(carries)), "ft_out": None}
    if name == "random_bits":
        parameters.pop("num_streams", None)
    if name.startswith("scatter-"):
        del parameters["update_jaxpr"]
    return Use(name, parameters, operands)


@functools.cache
def _jax_primitives() -> frozenset[Any]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax._src.")]
    return frozenset(
        value for module in modules for value in vars(module).values() if issubclass(type(value), Primitive)
    )


def _definition(name: str | None, equation: Equation) -> Callable[..., Any] | None:
    """The Python function that JAX itself compiles in the primitive's place, if there is one."""
    primitive, parameters = equation.primitive, equation.params
    if name == "call_hi_primitive":
        return functools.partial(primitive.to_lojax, **parameters)
    for lowerings in (mlir._lowerings, mlir._platform_specific_lowerings["cpu"]):
        rule: Any = getattr(lowerings.get(primitive), "rule", None)
        if getattr(rule, "__qualname__", "").startswith("lower_fun."):
            return functools.partial(inspect.getclosurevars(rule).nonlocals["fun"], **parameters)
    # In JAX 0.12 these lowerings prepare their operands before they trace their definitions.
    if name in ("random_gamma", "random_poisson"):
        avals = [atom.aval for atom in (*equation.invars, *equation.outvars)]
        sample = getattr(samplers, f"_{name}_decomp")(*avals, **_unsharded(parameters))
        return lambda key, shape: sample(jax.random.key_data(key), shape)
    if name == "random_gamma_grad":
        return functools.partial(samplers._gamma_grad_one_shard, use_map=True)
    if name == "ragged_dot_general":
        own = {key: value for key, value in parameters.items() if key != "reduction_order"}
        return functools.partial(lax_internal._ragged_dot_general_impl, **own)
    if isinstance(rule := getattr(mlir._lowerings.get(primitive), "rule", None), functools.partial):
        if rule.func.__name__ in ("_trig_unary_lowering", "_exp_log_unary_lowering"):
            return lambda x: rule.args[0](x.astype(jnp.promote_types(x.dtype, "float32"))).astype(x.dtype)
    return None


def _composition(name: str, equation: Equation) -> Callable[..., Any] | None:
    """A function that has the primitive's value, and its derivative too."""
    parameters = equation.params
    if name in IDENTITIES:
        return lambda *operands: operands
    if name == "tie":
        return lambda _, y: y
    if name == "dce_sink":
        return lambda *_: ()
    if name == "fmuladd":
        return lambda x, y, z: x * y + z
    if name == "iota_2x32_shape" and (count := math.prod(shape := parameters["shape"])) <= 2**32:
        return lambda: (jnp.zeros(shape, "uint32"), lax.iota("uint32", count).reshape(shape))
    if name in ("random_bits", "random_split", "raw_bits") and not _is_default_stream(name, equation):
        return functools.partial(_stream, name, _unsharded(parameters))
    if name == "dot_general" and isinstance(parameters["precision"], lax.DotAlgorithmPreset):
        return _product(equation)
    if name == "approx_top_k":
        return functools.partial(_exact_top_k, equation)
    return None


def _unsharded(parameters: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key != "out_sharding"}


def _is_default_stream(name: str, equation: Equation) -> bool:
    with equation.ctx.manager:
        is_partitionable: bool = jax.config.jax_threefry_partitionable
    is_single = equation.params.get("num_streams", 1) == 1 and equation.params.get("order") is None
    return is_partitionable and is_single and name != "raw_bits"


def _stream(name: str, parameters: dict[str, Any], keys: Any) -> Any:
    impl = keys.dtype._impl
    words = getattr(prng, f"{name}_impl_base")(impl, jax.random.key_data(keys), keys.ndim, **parameters)
    return prng.random_wrap(words, impl=impl) if name == "random_split" else words


def _product(equation: Equation) -> Callable[..., Any] | None:
    """An algorithm such as `BF16_BF16_F32` names the types of the operands and of the sums."""
    algorithm, result = equation.params["precision"].name, equation.outvars[0].aval.dtype
    product = functools.partial(lax.dot_general, dimension_numbers=equation.params["dimension_numbers"])
    if algorithm == "DEFAULT":
        return functools.partial(product, preferred_element_type=result)
    if not re.fullmatch(r"(BF16|F16|F32|F64)_\1_(BF16|F16|F32|F64)", algorithm):
        return None
    left, right, sums = (DTYPES[part] for part in algorithm.split("_"))
    return lambda x, y: product(x.astype(left), y.astype(right), preferred_element_type=sums).astype(result)


def _exact_top_k(equation: Equation, x: Any) -> Any:
    """On a CPU, JAX's `approx_max_k` and `approx_min_k` are exact too."""
    axis = equation.params["reduction_dimension"] % x.ndim
    count = equation.outvars[0].aval.shape[axis]
    _, positions = lax.top_k(x if equation.params["is_max_k"] else -x, count, axis=axis)
    return jnp.take_along_axis(x, positions, axis), positions


def _equinox_check(equation: Equation) -> Use | None:
    """`equinox.error_if`, which Diffrax and Optimistix use, raises its error from a callback in a branch."""
    callback: Any = getattr(equation.params["callback"], "callback_func", None)
    if getattr(callback, "__module__", None) != "equinox._errors":
        return None
    if callback.__name__ == "tpu_msg":
        # It follows the one that raises, and is never reached.
        return Use("copy", {}, equation.invars[:-1])
    if callback.__name__ != "raises":
        return None
    messages = inspect.getclosurevars(callback).nonlocals["msgs"]
    return Use("fail", {"name": "error_if", "messages": tuple(messages)}, equation.invars)
