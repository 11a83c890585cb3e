"""The forms in which a kernel describes itself to a back end.

A form says what to compute, and nothing about how. A back end turns a form, a scaling and a block of rows into a
`KernelOperator`. Each `gamma` is an array of one number, or of one for each feature.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamsvm.rows.block import Block


class DotProduct(NamedTuple):
    """x·z"""


class PowerOfDotProduct(NamedTuple):
    """(Σ gamma x z + constant) ^ degree"""

    gamma: np.ndarray
    constant: float
    degree: int


class TanhOfDotProduct(NamedTuple):
    """tanh(Σ gamma x z + constant)"""

    gamma: np.ndarray
    constant: float


class DotOverUnion(NamedTuple):
    """x·z / (‖x‖² + ‖z‖² - x·z), and 0 for two rows of zeros. It takes no scaling."""


class Gaussian(NamedTuple):
    """exp(-Σ gamma (x - z)²)"""

    gamma: np.ndarray


class AdditiveDistance(NamedTuple):
    """exp(-Σ gamma term(x, z)), where `term` is written with +, -, *, / and abs.

    The error bound needs a term that is like |x - z|: it is symmetric, lies between 0 and |x| + |z|, is |x| where z
    is 0, doubles when both values do, has slopes of at most 3, and is computed to within 6 roundings. A scaling's
    offset is taken to cancel.
    """

    gamma: np.ndarray
    term: Callable[[Any, Any], Any]


class Mapped(NamedTuple):
    """Another form, on rows that `mapping` has transformed after they were scaled.

    `mapping` returns the new rows, and the most that the rounding of one of them can change a kernel value.
    """

    mapping: Callable[[Block], tuple[Block, float]]
    form: "Form"


class Formula(NamedTuple):
    """Whatever `values` returns for raw rows and vectors: their Gram matrix, and a bound on its errors."""

    values: Callable[[Block, Block], tuple[np.ndarray, Any]]


Form = DotProduct | PowerOfDotProduct | TanhOfDotProduct | DotOverUnion | Gaussian | AdditiveDistance | Mapped | Formula
