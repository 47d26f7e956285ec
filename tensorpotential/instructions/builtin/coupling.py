"""What products and message-passing bases share: their settings and their coupling table."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import Index
from tensorpotential.instructions.lowering import Context
from tensorpotential.program.primitives import Table
from tensorpotential.symmetry.blocks import Blocks
from tensorpotential.symmetry.clebsch_gordan import coupling_terms
from tensorpotential.symmetry.products import Path, ProductRules, pair_count, product_paths


def _pairs_only(entries: Any) -> Any:
    """Files also hold words here, such as DEFAULT, which never had an effect."""
    if entries is None or isinstance(entries, str):
        return ()
    if isinstance(entries, (list, tuple)):
        return [e for e in entries if isinstance(e, (list, tuple)) and len(e) == 2]
    return entries


DropList = Annotated[tuple[tuple[str, Index], ...], BeforeValidator(_pairs_only)]


def nonempty_paths(
    ctx: Context, left: Blocks, right: Blocks, rules: ProductRules
) -> tuple[Path, ...]:
    ctx.budget.spend("pairs", pair_count(left, right, rules))
    paths = product_paths(left, right, rules)
    if not paths:
        raise ModelError("its limits leave no component. Check lmax, Lmax and keep_parity.")
    terms = (coupling_terms(path.left.l, path.right.l, path.out.l, False) for path in paths)
    ctx.budget.expect("terms", sum(len(values) for _, values in terms))
    return paths


def coupling_table(paths: Sequence[Path], normalize: bool) -> Table:
    """The terms (output row, left row, right row) of all paths."""
    indices, factors = [], []
    for path in paths:
        offsets, values = coupling_terms(path.left.l, path.right.l, path.out.l, normalize)
        indices.append(offsets + np.array([path.out.start, path.left.start, path.right.start]))
        factors.append(values)
    return Table(np.concatenate(indices), np.concatenate(factors))
