"""Writes a function as the text and the constants of an exported file."""

import enum
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax._src.dtypes import short_dtype_name
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive

from . import _native
from ._dialect import Custom, Use, rewrite
from ._jaxprs import Atom, Equation, Function, is_key, variables
from ._rules import call_name, floats, trace_rule
from ._source import source

# A rule calls the function that it belongs to, so rules cannot be traced to every order.
ORDERS = 4
IGNORED = frozenset(_native.IGNORED) - {"name"}
ELEMENT_TYPES = frozenset("bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 key<fry>".split())


def write(function: Function, names: Sequence[str], *, with_rules: bool) -> tuple[str, list[Any]]:
    """The text, and the bytes of each constant that it declares."""
    writer = Writer()
    main = writer.lambda_text(function, ORDERS if with_rules else None)
    lines = [
        *(f"argument {quoted(name)}" for name in names),
        *writer.declarations,
        *(f"let {name} = {text} in" for text, name in writer.lambdas.items()),
        main,
    ]
    return "\n".join(lines) + "\n", writer.elements


class Writer:
    """Each method takes the `orders` of rules to write, which is `None` where nothing is differentiated."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self.elements: list[Any] = []
        self.lambdas: dict[str, str] = {}
        self._jaxprs: dict[tuple[Any, int | None], str] = {}
        # Holding each value keeps its id from being reused.
        self._constants: dict[tuple[int, str], tuple[str, Any]] = {}

    def lambda_text(self, function: Function, orders: int | None) -> str:
        names: dict[Atom, str] = {}

        def bind(binders: Sequence[Atom]) -> str:
            for variable in binders:
                names.setdefault(variable, f"v{len(names)}")
            return " ".join(f"{names[variable]}:{type_text(variable.aval)}" for variable in binders)

        def read(atom: Atom) -> str:
            if isinstance(atom, Literal):
                return self._constant(atom.val, atom.aval)
            return names.get(atom) or self._constant(function.constants[atom], atom.aval)

        lines = [f"{{ lambda ; {bind(function.inputs)}. let"]
        # Libraries refuse a rule for an operand that they have passed through a call with no derivative.
        varied = set(function.inputs)
        for equation in function.live_equations():
            use = rewrite(equation)
            if isinstance(use, Custom):
                use = self._custom(equation, use, varied, orders)
            has_derivative = use.name != "stop_gradient" and "why" not in use.parameters
            if has_derivative and not varied.isdisjoint(variables(equation.invars)):
                varied.update(equation.outvars)
            parameters = " ".join(
                f"{key}={self._value(value, orders)}"
                for key, value in {**use.parameters, "source": source(equation)}.items()
                if value is not None and (key not in IGNORED or key == "source")
            )
            right = " ".join([f"{use.name}[{parameters}]", *map(read, use.operands)])
            lines.append(f"  {bind(equation.outvars)} = {right}" if equation.outvars else f"  {right}")
        return "\n".join([*lines, f"in ({', '.join(map(read, function.outputs))}) }}"])

    def _shared(self, function: Function, orders: int | None) -> "Shared":
        return Shared(self.lambdas.setdefault(self.lambda_text(function, orders), f"f{len(self.lambdas)}"))

    def _custom(self, equation: Equation, call: Custom, varied: set[Atom], orders: int | None) -> Use:
        name, body, operands = call_name(equation), call.body, equation.invars
        if orders is None or not floats(operands) or not floats(equation.outvars):
            return Use("jit", {"jaxpr": self._shared(body, None), "name": name}, operands)

        def use(**derivative: Any) -> Use:
            parameters = {"name": name, "call_jaxpr": self._shared(body, None), **derivative}
            return Use("custom_call", parameters, operands)

        reached = [i for i in floats(operands) if not varied.isdisjoint(variables([operands[i]]))]
        if not reached:
            return use(why="its operands come from a call that has no derivative")
        if orders == 0:
            return use(why=f"its rule was exported only to order {ORDERS}")
        try:
            rule = trace_rule(equation, [position for position in reached if position >= call.captured])
            derivative = {rule.parameter: self._shared(rule.function, orders - 1)}
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            return use(why=f"JAX could not trace its rule: {type(error).__name__}: {cause}")
        body = replace(body, inputs=[body.inputs[position] for position in rule.order])
        operands = [operands[position] for position in rule.order]
        return use(**derivative, num_consts=rule.constants)

    def _constant(self, value: Any, aval: Any) -> str:
        ty = type_text(aval)
        if ty.partition("[")[0] not in ELEMENT_TYPES:
            return f"0:{ty}"  # The reader refuses it where it is used.
        if aval.shape == () and not is_key(aval.dtype):
            return f"{host_array(value, aval.dtype).item()!r}:{ty}"
        if (key := (id(value), ty)) not in self._constants:
            array = host_array(value, aval.dtype)
            name = f"c{len(self.elements)}"
            self._constants[key] = name, value
            self.declarations.append(f"constant {name}:{ty}")
            self.elements.append(array.reshape(-1).view(np.uint8))
        return self._constants[key][0]

    def _value(self, value: Any, orders: int | None) -> str:
        """A parameter, much as Python prints it."""
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if (value, orders) not in self._jaxprs:
                self._jaxprs[value, orders] = self._shared(Function.of(value), orders)
            return self._jaxprs[value, orders]
        if isinstance(value, Function):
            return self._shared(value, orders)
        if isinstance(value, Shared):
            return value
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name}"
        if isinstance(value, str):
            return quoted(value)
        if isinstance(value, tuple | list):
            items = [self._value(item, orders) for item in value]
            if hasattr(value, "_fields"):
                items = [f"{field}={item}" for field, item in zip(value._fields, items, strict=True)]
            has_programs = any(isinstance(item, Jaxpr | ClosedJaxpr) for item in value)
            return f"({(' ' if has_programs else ',').join(items)})"
        if isinstance(value, Primitive | np.dtype):
            return str(value.name)
        if value is None or np.isscalar(value) or getattr(value, "shape", None) == ():
            return repr(np.asarray(value).item())
        return type(value).__name__


class Shared(str):
    """The name that a `let` gives to a jaxpr."""


def quoted(text: str) -> str:
    return '"' + " ".join(text.replace('"', "'").splitlines()) + '"'


def type_text(aval: Any) -> str:
    if not isinstance(aval, jax.core.ShapedArray):
        return f"{type(aval).__name__}[]"
    # `float0` is the derivative of an integer: it has a shape and nothing else.
    name = "bool" if aval.dtype == jax.dtypes.float0 else short_dtype_name(aval.dtype)
    return f"{name}[{','.join(map(str, aval.shape))}]"


def host_array(value: Any, dtype: Any) -> Any:
    """The row-major elements that Rust takes for a constant of this type."""
    if is_key(dtype):
        with jax.ensure_compile_time_eval():
            return np.asarray(jax.random.key_data(value), order="C")
    if dtype == jax.dtypes.float0:
        return np.zeros(np.shape(value), bool)
    return np.asarray(value, dtype, order="C")
