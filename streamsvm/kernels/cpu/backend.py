"""The entry to this back end: a kernel's form and a block of rows become a kernel operator."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streamsvm.kernels import forms
from streamsvm.kernels.cpu import tiles
from streamsvm.kernels.cpu.additive import AdditiveOperator
from streamsvm.kernels.cpu.dot_products import LinearOperator, PolynomialOperator, SigmoidOperator
from streamsvm.kernels.cpu.gaussian import gaussian_operator
from streamsvm.kernels.cpu.packing import choose_packing
from streamsvm.kernels.cpu.tiled import Activation
from streamsvm.kernels.cpu.unions import UnionOperator
from streamsvm.kernels.operator import FLOAT64, KernelOperator, Subset, Sums, SuppliedOperator, magnitudes
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.scaling import Scaling


def operator_for(form: forms.Form, scaling: Scaling | None, block: Block, dtype: np.dtype) -> KernelOperator:
    """The operator on the scaled rows, in at least the precision of `dtype`."""

    def packing(scale: Any, constant: float | None) -> Any:
        return choose_packing(block, np.asarray(scale), scaling, constant)

    match form:
        case forms.Gaussian(gamma):  # in these units the kernel is 2^(x·z - ½‖x‖² - ½‖z‖²)
            return gaussian_operator(block, packing(np.sqrt(gamma) * math.sqrt(2 / math.log(2)), None), dtype)
        case forms.DotProduct():
            return LinearOperator(block, packing(1.0, 0.0), Activation(tiles.POWER), FLOAT64)
        case forms.PowerOfDotProduct(gamma, constant, degree):
            return PolynomialOperator(block, packing(np.sqrt(gamma), constant), Activation(tiles.POWER, degree), dtype)
        case forms.TanhOfDotProduct(gamma, constant):
            return SigmoidOperator(block, packing(np.sqrt(gamma), constant), Activation(tiles.TANH), dtype)
        case forms.DotOverUnion():
            return UnionOperator(block, packing(1.0, 0.0), dtype)
        case forms.AdditiveDistance(gamma, term):
            return AdditiveOperator(block, packing(gamma / math.log(2), None).for_differences(), term, dtype)
        case forms.Mapped(mapping, inner):
            return MappedOperator(block, mapping, scaling, partial(operator_for, inner, None, dtype=dtype))
        case forms.Formula(values):
            return FormulaOperator(block, values)


class FormulaOperator(SuppliedOperator):
    def __init__(self, block: Block, formula: Callable[[Block, Block], tuple[np.ndarray, Any]]) -> None:
        self.block, self.formula, self.n_rows = block, formula, block.shape[0]

    def prepare_like(self, block: Block) -> KernelOperator:
        return FormulaOperator(block, self.formula)

    def values(self, index: np.ndarray, rows: Subset) -> tuple[np.ndarray, Any]:
        return self.formula(rows.operator.block[rows.index], self.block[index])


class MappedOperator(KernelOperator):
    """Another operator, on transformed rows. Each bound is its own, plus what rounding the two mapped rows can add."""

    def __init__(
        self,
        block: Block,
        mapping: Callable[[Block], tuple[Block, float]],
        scaling: Scaling | None,
        prepare: Callable[[Block], KernelOperator],
    ) -> None:
        mapped, self.error = mapping(block if scaling is None else scaling.applied(block))
        self.mapping, self.scaling, self.inner = mapping, scaling, (inner := prepare(mapped))
        self.n_rows, self.dtype, self.likely_error = inner.n_rows, inner.dtype, inner.likely_error
        self.is_radial, self.is_costly = inner.is_radial, inner.is_costly

    def prepare_like(self, block: Block) -> KernelOperator:
        return MappedOperator(block, self.mapping, self.scaling, self.inner.prepare_like)

    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, threads: ThreadGroup) -> int:
        return self.inner.fill_gram(index, _inner(rows), out, threads)

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        gram, error = self.inner.bounded_gram(index, _inner(rows), threads)
        return gram, error + (self.error + rows.operator.error)

    def limits(self) -> tuple[float, float]:
        largest, error = self.inner.limits()
        return largest, error + 2 * self.error

    def matvec(
        self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup, skip_error: float = 0
    ) -> Sums:
        sums = self.inner.matvec(index, coefficients, _inner(rows), threads, skip_error)
        return sums._replace(error=sums.error + (self.error + rows.operator.error) * magnitudes(coefficients).sum())

    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any:
        own = (self.error + rows.operator.error) * weights.sum()
        return self.inner.rounding(index, weights, _inner(rows), sizes, summation) + own


def _inner(rows: Subset) -> Subset:
    return Subset(rows.operator.inner, rows.index)
