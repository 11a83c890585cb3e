"""The Tanimoto kernel, for fingerprints of molecules (Ralaivola, Swamidass, Saigo and Baldi, 2005)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.kernels import forms, plain
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.operator import FLOAT64
from streamsvm.rows.block import Block, most_entries


@dataclass(frozen=True)
class Tanimoto(Kernel):
    """x·z / (‖x‖² + ‖z‖² - x·z), for bits, counts or any real rows. On bits it is the Jaccard index.

    It is 0 if either row is all zeros, even if both are. That adds a line of zeros to the Gram matrix, which so stays
    positive semidefinite. The rows are scaled only if `scale` names a method.
    """

    name, stored_name = "tanimoto", "Tanimoto"
    is_psd = stores_scaled_rows = True
    is_scaled_by_default = False

    def form(self) -> forms.Form:
        return forms.DotOverUnion() if self.scaling is None else forms.Mapped(_as_scaled, forms.DotOverUnion())

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        rows, vectors = self.scaled(rows), self.scaled(vectors)
        dots, error = plain.dot_products(rows, vectors, 1.0, None, dtype)
        norms = np.add.outer(*((block.astype(dtype) ** 2).sum(axis=1) for block in (rows, vectors)))
        unions = np.where(norms > 0, norms - dots, 1)
        roundings = max(most_entries(rows), most_entries(vectors)) + 8
        return dots / unions, norms / unions * (error + np.finfo(dtype).eps / 2 * roundings * np.abs(dots)) / unions


def _as_scaled(block: Block) -> tuple[Block, float]:
    """The tiles cannot scale implicitly, since a norm near the centre would cancel to noise."""
    return block, 0.0
