"""What no export can hold."""

from streamsvm.kernels import RBF, ChiSquared, Cosine, Laplacian, Linear, Polynomial, Sigmoid
from streamsvm.model.model import Model

_KERNELS = (RBF, Linear, Polynomial, Sigmoid, Laplacian, ChiSquared, Cosine)
MOST_BYTES = 2e9  # of one ONNX file


def require_exportable(model: Model, target: str) -> None:
    if model.expansion.routing is not None:
        raise ValueError(f'{target} cannot hold the sub-models of finish="route"; `compress` makes one model of them')
    for leaf in model.expansion.kernel.leaves():
        if type(leaf) not in _KERNELS:
            raise ValueError(f"{target} cannot hold the {type(leaf).__name__} kernel, which is not a built-in formula")


def require_small(n_values: float, target: str) -> None:
    if 8 * n_values > MOST_BYTES:
        raise ValueError(
            f"{target} would hold {8 * n_values / 1e9:,.1f} GB of dense vectors and coefficients, and the limit is "
            f"{MOST_BYTES / 1e9:g} GB; `compress` makes a smaller model"
        )
