"""Kernel definitions, and the operators that compute Gram matrices and kernel-times-vector products."""

from streamsvm.kernels.base import Kernel, Product, Sum
from streamsvm.kernels.chi_squared import ChiSquared
from streamsvm.kernels.cosine import Cosine
from streamsvm.kernels.laplacian import Laplacian
from streamsvm.kernels.standard import RBF, Linear, Polynomial, Sigmoid
from streamsvm.kernels.supplied import Function
from streamsvm.kernels.tanimoto import Tanimoto

__all__ = [
    "RBF", "ChiSquared", "Cosine", "Function", "Kernel", "Laplacian", "Linear", "Polynomial", "Product", "Sigmoid",
    "Sum", "Tanimoto",
]  # fmt: skip
