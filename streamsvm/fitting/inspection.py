"""Checks on a sample of the rows, made before any time is spent on training."""

import warnings

import numpy as np
from scipy import sparse

from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.standard import RBF
from streamsvm.kernels.supplied import mercer_violation
from streamsvm.passes.statistics import KernelSpec, sample_of
from streamsvm.rows.block import Block, is_sparse
from streamsvm.rows.scaling import ColumnStatistics

_WIDE_RANGE = 100


class ScalingWarning(UserWarning):
    """The features' ranges differ so much that `scale` would probably give a better model."""


class AdviceWarning(UserWarning):
    """The work was done as asked, but a setting has probably given a poor model or a misleading score."""


def inspect_sample(session: Session, inputs: Input, kernel_spec: KernelSpec) -> None:
    """Refuse what cannot work, and warn of what works badly."""
    source, kernel, sample = inputs.source, kernel_spec.kernel, sample_of(session, inputs.source)
    if sample.ndim == 1 and kernel_spec.scale:
        raise ValueError("scale needs rows of numbers, not other objects")
    if kernel.is_precomputed and not inputs.is_from_text and source.n_features != source.n_rows + 1:
        raise ValueError(f"a precomputed kernel must be a square matrix; X is {source.n_rows}x{source.n_features - 1}")
    unproven = [leaf for leaf in kernel.leaves() if leaf.runs_user_code and not leaf.is_psd]
    if kernel_spec.scale is None and unproven:
        _warn_if_indefinite(unproven, sample[:: 1 + sample.shape[0] // 100])
    elif kernel_spec.scale is None and not kernel.is_precomputed and not _is_by_feature(kernel_spec):
        _warn_if_badly_scaled(sample)


def _is_by_feature(spec: KernelSpec) -> bool:
    """A gamma for each feature scales it."""
    is_learned = spec.gamma == "learn" and all(type(leaf) is RBF and leaf.needs_gamma for leaf in spec.kernel.leaves())
    return is_learned or isinstance(spec.gamma, tuple)


def _warn_if_indefinite(leaves: list[Kernel], sample: Block) -> None:
    for leaf in leaves:
        if fault := mercer_violation(leaf, sample):
            message = f"the kernel function fails Mercer's condition: on a sample, its Gram matrix {fault}"
            warnings.warn(f"{message}. The optimum found may not be the only one", stacklevel=6)


def _warn_if_badly_scaled(sample: Block) -> None:
    """A feature with a range in the hundreds outweighs the others, and makes the optimum slow to reach."""
    values = sample.data if is_sparse(sample) else sample
    if max(values.max(initial=0), -values.min(initial=0)) <= _WIDE_RANGE / 2:
        return
    if is_sparse(sample):
        columns = np.unique(sample.indices, return_inverse=True)[1]
        sample = sparse.csr_array((sample.data, columns, sample.indptr), (sample.shape[0], columns.max(initial=0) + 1))
    statistics = ColumnStatistics.of(sample)
    ranges = (statistics.high - statistics.low)[statistics.high > statistics.low]
    if len(ranges) and ranges.max() > _WIDE_RANGE and ranges.max() > 20 * ranges.min():
        warnings.warn(
            f"the features are badly scaled: their ranges run from {ranges.min():.3g} to {ranges.max():.3g}. "
            'Scaling them, with scale="minmax", "standard" or "mixed" (--scale on the command line), usually gives a '
            "better model sooner",
            ScalingWarning,
            stacklevel=6,
        )
