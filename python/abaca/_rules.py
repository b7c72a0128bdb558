"""Traces the derivative of a call that has a rule of its own.

JAX is asked to differentiate the one equation, so `custom_jvp`, `custom_vjp` and the rules of a library's
primitives all come out alike.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from ._dialect import Custom, rewrite
from ._jaxprs import Atom, Equation, Function, variables

# Each operand costs one more trace to try alone.
MOST_TRIED_ALONE = 8


@dataclass(frozen=True)
class Rule:
    """`function` takes the operands in `order`, the results, then derivatives of the floats among them."""

    parameter: str
    function: Function
    order: list[int]
    constants: int  # how many of the first operands, in that order, have no derivative


def floats(atoms: Sequence[Atom]) -> list[int]:
    dtypes = (getattr(atom.aval, "dtype", bool) for atom in atoms)
    return [position for position, dtype in enumerate(dtypes) if jnp.issubdtype(dtype, jnp.inexact)]


def trace_rule(equation: Equation, varied: list[int]) -> Rule:
    """The rule for the operands at these positions, or for as many of them as JAX has one for."""
    try:
        return _either_mode(equation, varied)
    except Exception:
        # As `betainc` has, a function may have a derivative by only some operands.
        if not 1 < len(varied) <= MOST_TRIED_ALONE:
            raise
        if not (varied := [position for position in varied if _has_derivative(equation, position)]):
            raise
        return _either_mode(equation, varied)


def _has_derivative(equation: Equation, position: int) -> bool:
    try:
        _either_mode(equation, [position])
    except Exception:
        return False
    return True


def _either_mode(equation: Equation, varied: list[int]) -> Rule:
    """The forward form is better, because its transpose skips the cotangents that are zero. But where a
    tangent goes through a solver, only JAX knows that the solver is linear, and what its transpose is."""
    if equation.primitive.name != "custom_vjp_call":
        # A rule may exist only in reverse form, and then the error that matters is that form's.
        with contextlib.suppress(Exception):
            rule = _trace(equation, varied, "jvp_jaxpr")
            if not _passes_through_a_rule(
                rule.function, rule.function.inputs[len(equation.invars) + len(equation.outvars) :]
            ):
                return rule
    return _trace(equation, varied, "vjp_jaxpr")


def _passes_through_a_rule(function: Function, tangents: Sequence[Atom]) -> bool:
    reached = set(tangents)
    for equation in function.live_equations():
        if not reached.isdisjoint(variables(equation.invars)):
            if _holds_a_rule(equation):
                return True
            reached.update(equation.outvars)
    return False


def _holds_a_rule(equation: Equation) -> bool:
    # JAX traces the tangent of a `custom_vjp` to `custom_lin`, which it can only transpose.
    if equation.primitive.name == "custom_lin" or isinstance(rewrite(equation), Custom):
        return True
    return any(_holds_a_rule(inner) for jaxpr in jaxprs_in_params(equation.params) for inner in jaxpr.eqns)


def _trace(equation: Equation, varied: list[int], parameter: str) -> Rule:
    fixed = sorted(set(range(len(equation.invars))) - set(varied))
    order, float_results = fixed + varied, floats(equation.outvars)
    is_reverse = parameter == "vjp_jaxpr"

    def rule(operands: list[Any], _: list[Any], derivatives: list[Any]) -> Any:
        def call(*arguments: Any) -> tuple[list[Any], list[Any]]:
            given = dict(zip(order, [*operands[: len(fixed)], *arguments], strict=True))
            results = _bind(equation)(*(given[position] for position in sorted(given)))
            return [results[position] for position in float_results], results

        if is_reverse:
            _, pull, results = jax.vjp(call, *operands[len(fixed) :], has_aux=True)
            return results, pull(derivatives)
        _, tangents, results = jax.jvp(call, operands[len(fixed) :], derivatives, has_aux=True)
        return results, tangents

    operands = [equation.invars[position] for position in order]
    seeds = (
        [equation.outvars[position] for position in float_results] if is_reverse else operands[len(fixed) :]
    )
    function = Function.trace(rule, operands, equation.outvars, seeds)
    return Rule(parameter, _reuse_results(function, equation, order), order, len(fixed))


def _bind(equation: Equation) -> Callable[..., list[Any]]:
    def call(*operands: Any) -> list[Any]:
        with equation.ctx.manager:
            results = equation.primitive.bind(
                *operands, **equation.primitive.get_bind_params(equation.params)
            )
        return list(results) if equation.primitive.multiple_results else [results]

    return call


def _reuse_results(rule: Function, call: Equation, order: list[int]) -> Function:
    """Drops the results from a rule's outputs. If it got them by the same call, it reads its inputs instead,
    so that a solver does not solve twice."""
    count, operands = len(call.outvars), [rule.inputs[order.index(i)] for i in range(len(order))]
    results, rule = list(rule.outputs[:count]), replace(rule, outputs=rule.outputs[count:])
    own = operands[call.params.get("num_consts", 0) :]
    for inner in rule.equations:
        if (
            inner.primitive is call.primitive
            and call_name(inner) == call_name(call)
            and list(inner.outvars) == results
            and list(inner.invars[inner.params.get("num_consts", 0) :]) == own
        ):
            inputs = [*rule.inputs[: len(order)], *results, *rule.inputs[len(order) + count :]]
            return replace(rule, inputs=inputs, equations=[e for e in rule.equations if e is not inner])
    return rule


def call_name(equation: Equation) -> str:
    """What a user calls the function that has the rule."""
    if "call_jaxpr" in equation.params:
        return str(equation.params["call_jaxpr"].jaxpr.debug_info.func_name)
    if "_prim" in equation.params:
        return type(equation.params["_prim"]).__name__
    return str(equation.primitive.name)
