"""Writes a function to a file."""

import inspect
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from . import _native
from ._jaxprs import Function
from ._text import write

ARRAYS = (jax.Array, jax.ShapeDtypeStruct, np.ndarray, np.generic, int, float, complex)


def export(path: str | os.PathLike[str], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Writes `function`, traced for arguments like these, as one file that Abaca runs with no Python.

    Each array, key or number among the arguments' leaves is an input, of which only the type is kept. Any
    other leaf, such as a model's activation function, is fixed. The file is replaced whole or not at all.

    Raises `abaca.Error`, with the primitive and its line, if the function does what Abaca cannot.
    """
    leaves, tree = jax.tree.flatten((args, kwargs))
    inputs = [position for position, leaf in enumerate(leaves) if isinstance(leaf, ARRAYS)]

    def flat(*arrays: Any) -> Any:
        given = dict(zip(inputs, arrays, strict=True))
        args, kwargs = tree.unflatten(given.get(position, leaf) for position, leaf in enumerate(leaves))
        return function(*args, **kwargs)

    names = list(_leaf_names(function, args, kwargs))
    traced = Function.of(jax.make_jaxpr(flat)(*(leaves[position] for position in inputs)))
    text, constants = write(traced, [names[position] for position in inputs], with_rules=True)
    _replace(Path(path), [_native.header(text), text.encode(), *constants])


def _leaf_names(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str]:
    """Names such as `params['w']`, in the order of `jax.tree.leaves((args, kwargs))`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    own = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    names = own + [f"{rest}[{position}]" for position in range(len(args) - len(own))]
    for name, argument in [*zip(names, args, strict=False), *sorted(kwargs.items())]:
        yield from (name + jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(argument))


def _replace(path: Path, parts: Sequence[Any]) -> None:
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is not a regular file")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
