"""A stand-in for `jax.jit`."""

import functools
import inspect
import operator
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ParamSpec, TypeVar, overload

import jax
import numpy as np
from jax._src import config, core
from jax._src.array import ArrayImpl
from jax._src.lib import xla_client
from jax._src.random.prng import PRNGKeyArray

from . import _native
from ._jaxprs import Function, is_key
from ._text import host_array, write

P = ParamSpec("P")
R = TypeVar("R")

# A function keeps this many plans, and then forgets the oldest.
MOST_PLANS = 1024

_flatten = jax.tree_util.default_registry.flatten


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
    tracer = jax.jit(function, **options)
    numbers, names = _static(function, options.get("static_argnums"), options.get("static_argnames"))
    compiled: dict[Any, Compiled] = {}

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if not core.trace_state_clean() or config.disable_jit.value:
            return function(*args, **kwargs)
        dynamic, static = _split(args, kwargs, numbers, names) if numbers or names else ((args, kwargs), ())
        leaves, tree = _flatten(dynamic)
        key = (tree, static, config.trace_context(), *map(_signature, leaves))
        if (plan := compiled.get(key)) is None:
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return function(*args, **kwargs)
            plan = compiled[key] = Compiled(tracer.trace(*args, **kwargs), leaves)
            if len(compiled) > MOST_PLANS:
                compiled.pop(next(iter(compiled)), None)
        return plan.run(leaves)

    return call


def _signature(leaf: Any) -> Any:
    return leaf.aval if type(leaf) is ArrayImpl else (type(leaf), jax.typeof(leaf))


def _static(function: Callable[..., Any], numbers: Any, names: Any) -> tuple[set[int], set[str]]:
    """The static arguments' positions and names. As in JAX, to give only one is to imply the other."""

    def as_set(given: Any) -> set[Any]:
        return set(given) if isinstance(given, Iterable) and not isinstance(given, str) else {given} - {None}

    positions, keywords = as_set(numbers), as_set(names)
    if (positions or keywords) and (numbers is None or names is None):
        for position, parameter in enumerate(inspect.signature(function).parameters.values()):
            is_static = position in positions or parameter.name in keywords
            if is_static and parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                positions.add(position)
                keywords.add(parameter.name)
    return positions, keywords


def _split(args: Any, kwargs: Any, numbers: set[int], names: set[str]) -> tuple[Any, Any]:
    """The dynamic arguments, and a key for the static ones that tells `1` from `1.0` and `True`."""
    args, kwargs, static = list(args), dict(kwargs), []
    positions = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
    for holder, places in ((args, positions), (kwargs, sorted(names & kwargs.keys()))):
        for place in places:
            value, holder[place] = holder[place], None
            if not isinstance(value, Hashable):
                raise ValueError(
                    f"static argument {place!r} must be hashable, but is a {type(value).__name__}"
                )
            static.append((place, type(value), value))
    return (args, kwargs), tuple(static)


class Compiled:
    """A function's plan for one signature."""

    def __init__(self, traced: Any, leaves: list[Any]) -> None:
        function = Function.of(traced.jaxpr)
        if len(function.inputs) != len(leaves):
            raise _native.Error("a function cannot close over a `jax.Ref`; pass its value in and out")
        text, constants = write(function, [], with_rules=False)
        self._plan = _native.Plan(text, b"".join(constants))
        self._is_brief = self._plan.is_brief
        self._converted = [
            (position, variable.aval.dtype)
            for position, (variable, leaf) in enumerate(zip(function.inputs, leaves, strict=True))
            if not _lends_elements(leaf)
        ]
        self._makers = [_maker(output.aval) for output in function.outputs]
        self._unflatten = traced.out_tree.unflatten

    def run(self, leaves: list[Any]) -> Any:
        for position, dtype in self._converted:
            leaves[position] = host_array(leaves[position], dtype)
        interruptible = not self._is_brief and threading.current_thread() is threading.main_thread()
        try:
            outputs = self._plan.run(leaves, interruptible)
        except BufferError:
            # An array that is spread over devices, or not row-major, has the same signature as any other.
            outputs = self._plan.run([np.asarray(leaf, order="C") for leaf in leaves], interruptible)
        return self._unflatten(map(operator.call, self._makers, outputs))


def _lends_elements(leaf: Any) -> bool:
    return type(leaf) is ArrayImpl and leaf.dtype.kind in "biuf"


def _maker(aval: Any) -> Callable[[Any], Any]:
    """What makes a `jax.Array` of this type from its elements. `jax.device_put` takes ten times as long."""
    shape, dtype = aval.shape, aval.dtype
    if is_key(dtype):
        words = _maker(core.physical_aval(aval))
        return lambda elements: PRNGKeyArray(dtype._impl, words(elements))
    if dtype == jax.dtypes.float0:
        return lambda _: np.zeros(shape, dtype)
    devices = jax.local_devices(backend="cpu")[:1]
    sharding = jax.sharding.make_single_device_sharding(devices[0])
    aval = core.ShapedArray(shape, dtype, weak_type=aval.weak_type)
    put, is_committed = xla_client.batched_device_put, False
    return lambda elements: put(aval, sharding, (np.ndarray(shape, dtype, elements),), devices, is_committed)
