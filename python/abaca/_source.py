"""Finds the line of the user's Python that made an equation."""

import functools
import os
import sysconfig
from types import CodeType

from jax._src import source_info_util

from ._jaxprs import Equation

PACKAGE = os.path.dirname(__file__) + os.sep
LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib"))


def source(equation: Equation) -> str | None:
    """The innermost line outside installed libraries, or failing that outside JAX, as `model.py:12`."""
    traceback = equation.source_info.traceback
    found = None
    for code, instruction in zip(*traceback.raw_frames(), strict=True) if traceback else ():
        # Past this package's own frames is only the line that called it.
        if code.co_filename.startswith(PACKAGE):
            break
        if _is_outside_jax(code.co_filename):
            if not code.co_filename.startswith(LIBRARIES):
                return _line(code, instruction, code.co_filename)
            found = found or _line(code, instruction, code.co_filename)
    return found


_is_outside_jax = functools.cache(source_info_util.is_user_filename)


@functools.lru_cache(maxsize=4096)
def _line(code: CodeType, instruction: int, file: str) -> str:
    """Takes `file` because code objects from two files can be equal."""
    return f"{os.path.basename(file)}:{source_info_util.raw_frame_to_frame(code, instruction).start_line}"
