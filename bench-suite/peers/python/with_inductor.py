"""The compiled rows under `torch.compile`."""

import torch
import with_torch
from rows import Row, Spelling

VERSION = with_torch.VERSION


def spell(row: Row) -> list[Spelling]:
    # It unrolls loops, and would take minutes over the recurrent row.
    if row.mode != "compiled" or row.operation == "recurrent":
        return []
    return [
        with_torch.spelling(torch.compile(each, dynamic=False), row) for each in with_torch.functions(row)
    ]
