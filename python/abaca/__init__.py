"""Runs JAX functions on a CPU, with the same bits on every machine."""

from ._export import export
from ._jit import jit
from ._native import Error

__all__ = ["Error", "export", "jit"]
