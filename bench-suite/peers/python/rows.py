"""A row of the suite, as `rows/src/row.rs` describes it, and what a peer makes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

EPSILON = 1e-5
RATE = 0.1


@dataclass(frozen=True)
class Input:
    """An operand: `stored[..., ::step].transpose(order)`."""

    dtype: str
    stored: Any
    step: int
    order: tuple[int, ...]

    def view(self, stored: Any, permute: Callable[[Any, tuple[int, ...]], Any]) -> Any:
        """The operand, given a library's copy of what is stored and its way to reorder axes."""
        stepped = stored[..., :: self.step] if self.step > 1 else stored
        return stepped if list(self.order) == sorted(self.order) else permute(stepped, self.order)


@dataclass(frozen=True)
class Row:
    """One benchmark, with its inputs as arrays of float32."""

    operation: str
    inputs: list[Input]
    axes: tuple[int, ...]
    size: int
    mode: str
    gradients: int
    folder: Path

    @staticmethod
    def load(row: dict[str, Any], folder: Path) -> "Row":
        inputs = [
            Input(
                each["dtype"],
                np.fromfile(folder / f"{index}.f32", "<f4").reshape(each["stored"]),
                each["step"],
                tuple(each["order"]),
            )
            for index, each in enumerate(row["inputs"])
        ]
        return Row(
            row["operation"], inputs, tuple(row["axes"]), row["size"], row["mode"], row["gradients"], folder
        )


@dataclass(frozen=True)
class Spelling:
    """One way to do a row: `function(*arguments)`, whose result `read` turns into NumPy arrays."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    read: Callable[[Any], Sequence[Any]]
