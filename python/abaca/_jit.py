"""A stand-in for `jax.jit`.

It is `jax.jit` of one custom call, which runs Abaca's plan for the function. So arguments, results and caches
are JAX's own, and so is its dispatch: nothing else makes a `jax.Array` as cheaply.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, overload

import jax
import numpy as np
from jax._src import config, core, util

from . import _native
from ._jaxprs import Function, is_key
from ._text import write

P = ParamSpec("P")
R = TypeVar("R")

TARGET = "abaca_run"


@overload
def jit(function: Callable[P, R], /, **options: Any) -> Callable[P, R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`jax.jit`, with Abaca as the compiler. It takes the same options, such as `static_argnums`.

    Under a JAX transformation the result is the plain function, so put `jit` outermost. A call raises
    `abaca.Error`, with the primitive and its line, if the function does what Abaca cannot.
    """
    if function is None:
        return functools.partial(jit, **options)

    @functools.wraps(function, updated=())
    def staged(*args: Any, **kwargs: Any) -> Any:
        if config.disable_jit.value:
            return function(*args, **kwargs)
        jaxpr, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        return jax.tree.structure(shapes).unflatten(_custom_call(Function.of(jaxpr)))

    # XLA would copy each result into a donated argument.
    compiled = jax.jit(
        staged, **{key: value for key, value in options.items() if not key.startswith("donate_")}
    )
    # `trace_ctx.trace` reads this through a Python function, which a tiny call would notice.
    trace, evaluation = core.trace_state_strong_ref, core.eval_trace

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if trace.value is not evaluation:
            return function(*args, **kwargs)
        try:
            return compiled(*args, **kwargs)
        except Exception:
            _native.take_interrupt()
            raise

    return call


class _Number(np.uint64):  # type: ignore[misc, unused-ignore]
    """A plan's number, which keeps the plan for as long as JAX may compile a call of it."""

    plan: _native.Plan


# Otherwise JAX's cache of abstract evaluations would keep each plan long after its function.
util.weakref_cache_key_types.add(_Number)


def _custom_call(function: Function) -> list[Any]:
    """Applies a function whose constants include the traced arguments that it reads."""
    _register()
    traced = {variable: x for variable, x in function.constants.items() if isinstance(x, jax.core.Tracer)}
    text, constants = write(replace(function, inputs=list(traced)), [], with_rules=False)
    plan = _native.Plan(text, b"".join(constants))
    number = _Number(plan.number)
    number.plan = plan
    types = [output.aval for output in function.outputs]
    results = jax.ffi.ffi_call(TARGET, list(map(_stored_type, types)))(
        *map(_stored, traced.values()), plan=number
    )
    return list(map(_restored, results, types))


@functools.cache
def _register() -> None:
    # A type gets its number only once the CPU's back end has started.
    jax.devices("cpu")
    state, handlers = _native.registration()
    jax.ffi.register_ffi_type(TARGET, state)
    jax.ffi.register_ffi_target(TARGET, handlers)


def _stored_type(aval: Any) -> Any:
    """A plan takes a key as its words, and `float0` as `bool`."""
    dtype = bool if aval.dtype == jax.dtypes.float0 else (aval := core.physical_aval(aval)).dtype
    return jax.ShapeDtypeStruct(aval.shape, dtype, weak_type=aval.weak_type)


def _stored(x: Any) -> Any:
    if x.dtype == jax.dtypes.float0:
        return np.zeros(x.shape, bool)
    return jax.random.key_data(x) if is_key(x.dtype) else x


def _restored(x: Any, aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    return jax.random.wrap_key_data(x, impl="threefry2x32") if is_key(aval.dtype) else x
