"""Jaxprs in one form for every release of JAX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jax._src.core import InternalMutableArrayEffect
from jax._src.interpreters.pxla import _discharge_internal_refs
from jax.extend.core import Literal

Atom: TypeAlias = Any
Equation: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Function:
    """A jaxpr with the values of its constants."""

    constants: dict[Atom, Any]
    inputs: Sequence[Atom]
    equations: Sequence[Equation]
    outputs: Sequence[Atom]

    @staticmethod
    def of(jaxpr: Any) -> Function:
        """The function of a jaxpr, closed or not. The references that it makes become values."""
        if any(isinstance(effect, InternalMutableArrayEffect) for effect in jaxpr.effects):
            jaxpr = _discharge_internal_refs(jaxpr)
        values, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
        constants = dict(zip(jaxpr.constvars, values, strict=True))
        return Function(constants, jaxpr.invars, jaxpr.eqns, jaxpr.outvars)

    @staticmethod
    def trace(function: Callable[..., Any], *atoms: Sequence[Atom]) -> Function:
        """Traces a function that takes lists of values like these."""
        return Function.of(jax.make_jaxpr(function)(*([atom.aval for atom in group] for group in atoms)))

    def live_equations(self) -> list[Equation]:
        """The equations that the outputs need, and those with effects."""
        needed, live = set(variables(self.outputs)), []
        for equation in reversed(self.equations):
            if equation.effects or not needed.isdisjoint(equation.outvars):
                needed.update(variables(equation.invars))
                live.append(equation)
        return live[::-1]


def variables(atoms: Sequence[Atom]) -> list[Atom]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))
