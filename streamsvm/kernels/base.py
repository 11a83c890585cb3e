"""The base class of all kernels, and the sums and products of kernels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from streamsvm.kernels.broadcasting import PROBED_ROWS, may_broadcast
from streamsvm.kernels.composite_operators import ProductOperator, SumOperator, bounded_product, bounded_sum
from streamsvm.kernels.cpu.backend import operator_for
from streamsvm.kernels.forms import Form, Formula
from streamsvm.kernels.operator import FLOAT64, KernelOperator
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block, as_block, dense, widened
from streamsvm.rows.scaling import MAX_SCALED_FEATURES, Scaling
from streamsvm.rows.source import spans
from streamsvm.rows.validation import as_array, require_valid

Gamma = float | tuple[float, ...] | None
_FORMULA_VALUES = 1 << 17  # in the largest array that one call of a formula is given or makes
_FEW_CALLS = 8  # of a formula, which do not repay another to see how it works
_NO_GAMMA = "{!r} has no gamma: give it one, or use it inside an estimator"


@dataclass(frozen=True)
class Kernel:
    """A kernel K(x, z). Kernels add and multiply: `0.5 * RBF(2) + Linear() * RBF(0.1)`.

    To define one, write a frozen dataclass with a `formula`:

        @dataclass(frozen=True)
        class Cauchy(Kernel):
            gamma: float | None = None
            is_psd = True

            def formula(self, A, B):
                return 1 / (1 + (self.gamma * (A[:, None] - B) ** 2).sum(axis=2))

    The base class applies the estimator's `scale`, and puts the estimator's gamma into a field named `gamma` that
    is None. Set `is_psd` if every Gram matrix is positive semidefinite, and override `formula_error` if its default
    does not hold for the formula.

    A model file stores the fields, so they must define the kernel. It names the class by its module and name, or by
    `stored_name` if the class sets one. Loading imports nothing, so define or import the class first.

    A kernel that overrides `form` and `plain` instead, as the built-in ones do, runs in compiled code.
    """

    scaling: Scaling | None = field(default=None, kw_only=True, repr=False)

    name: ClassVar[str] = ""  # of a built-in kernel, as in kernel="rbf"
    stored_name: ClassVar[str]  # in model files; a class without one goes by its module and name
    is_psd: ClassVar[Any] = False  # whether every Gram matrix is known to be positive semidefinite
    is_linear: ClassVar[bool] = False  # whether a model is one weight for each scaled feature
    is_precomputed: ClassVar[bool] = False  # whether the rows hold kernel values instead of features
    takes_objects: ClassVar[Any] = False  # whether a row may be any Python object
    takes_scaling: ClassVar[bool] = True  # whether it is defined on scaled rows, which have negative values
    is_scaled_by_default: ClassVar[bool] = True  # whether it gets a scaling that nobody asked for, if it takes one
    stores_scaled_rows: ClassVar[bool] = False  # whether its operator holds a dense copy of the scaled rows

    def __post_init__(self) -> None:
        _check_definition(type(self))
        if self.scaling is not None and not self.takes_scaling:
            raise ValueError(f"the {type(self).__name__} kernel is not defined on scaled rows; leave out scale")
        if (given := getattr(self, "gamma", None)) is not None:
            gamma = np.asarray(given, dtype=np.float64)
            if gamma.ndim > 1 or not (np.isfinite(gamma) & (gamma >= 0)).all():
                raise ValueError(f"gamma must be a number >= 0, or one for each feature; got {given!r}")
            object.__setattr__(self, "gamma", tuple(gamma.tolist()) if gamma.ndim else float(gamma))

    def formula(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """The len(A) × len(B) Gram matrix of two dense float64 arrays of scaled rows, which are equally wide.

        The arrays are small enough to broadcast against each other. If the formula is seen not to do that, they are
        larger. Several threads may call this at once.
        """
        raise NotImplementedError(f"{type(self).__name__} must define formula(self, A, B)")

    def formula_error(self, A: np.ndarray, B: np.ndarray, values: np.ndarray) -> Any:
        """A bound on the rounding error of each of the formula's `values`, on which the certificate relies.

        The default is 16 × (features + 16) × 2⁻⁵³ × (1 + |value|). It covers a formula that adds up one term of
        one sign for each feature, and applies a well-conditioned function to the total. It does not cover one that
        subtracts large and nearly equal numbers, as ‖x‖² + ‖z‖² - 2 x·z does for rows far from the origin.
        """
        return 16 * (A.shape[1] + 16) * 2.0**-53 * (1 + np.abs(values))

    def form(self) -> Form:
        """What a back end has to compute."""
        return Formula(self.plain)

    def prepare(self, block: Block, dtype: np.dtype = FLOAT64) -> KernelOperator:
        """The kernel operator on these rows. `dtype` is the least precision that the caller accepts."""
        return operator_for(self.form(), self.scaling, block, dtype)

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        """The [row, vector] Gram matrix of raw rows in `dtype`, and a bound on its rounding errors.

        The audit checks the back end against this, so an override must share no code with the back end.
        """
        if self.needs_gamma:
            raise ValueError(_NO_GAMMA.format(self))
        width = max(rows.shape[1], vectors.shape[1]) if self.scaling is None else len(self.scaling.factor)
        width = next(map(len, self.feature_gammas), width)
        if width > MAX_SCALED_FEATURES:
            raise ValueError(f"a formula gets dense rows, of up to {MAX_SCALED_FEATURES:,} features; got {width:,}")
        gram, error = np.empty((2, rows.shape[0], vectors.shape[0]), dtype)
        step = 1 + math.isqrt(_FORMULA_VALUES // max(width, 8))
        if gram.size > _FEW_CALLS * step**2:
            _, few = next(self._dense_pieces(rows, width, PROBED_ROWS))
            step = step if may_broadcast(self.formula, few) else math.isqrt(_FORMULA_VALUES)
        for own, A in self._dense_pieces(rows, width, step):
            for theirs, B in self._dense_pieces(vectors, width, step * step // len(A)):
                values = checked_gram(self.formula(A, B), A, B, f"the formula of {type(self).__name__}")
                gram[own, theirs], error[own, theirs] = values, self.formula_error(A, B, values)
        if not (error >= 0).all():
            raise ValueError(f"the formula_error of {type(self).__name__} returned NaN or a negative number")
        return gram, error

    def _dense_pieces(self, block: Block, width: int, step: int) -> Iterator[tuple[slice, np.ndarray]]:
        for start, stop in spans(block.shape[0], min(step, 1 + _FORMULA_VALUES // max(width, 1))):
            piece = widened(self.scaled(block[start:stop]), width)
            yield slice(start, stop), np.array(dense(piece)[:, :width], np.float64)

    def scaled(self, block: Block) -> Block:
        return block if self.scaling is None else self.scaling.applied(block)

    def fitted(self, gamma: Gamma, scaling: Scaling | None) -> Self:
        """This kernel on scaled rows, with `gamma` wherever it has none of its own."""
        _check_definition(type(self))  # a class with its own __init__ has not been checked yet
        changes: dict[str, Any] = {"gamma": gamma} if self.needs_gamma else {}
        return replace(self, scaling=scaling, **changes)

    def gamma_array(self) -> np.ndarray:
        if (gamma := getattr(self, "gamma", None)) is None:
            raise ValueError(_NO_GAMMA.format(self))
        return np.asarray(gamma)

    def leaves(self) -> list["Kernel"]:
        """The kernels that this one is made of, which are neither sums nor products."""
        return [self]

    @property
    def needs_gamma(self) -> bool:
        """Whether some part leaves its gamma to the estimator."""
        return any(getattr(leaf, "gamma", 0) is None for leaf in self.leaves())

    @property
    def wants_scaling(self) -> bool:
        """Whether rows in unknown units are scaled for it by default."""
        return all(leaf.takes_scaling and leaf.is_scaled_by_default for leaf in self.leaves())

    @property
    def feature_gammas(self) -> list[tuple[float, ...]]:
        """The gammas of the parts that have one for each feature."""
        return [gamma for leaf in self.leaves() if isinstance(gamma := getattr(leaf, "gamma", None), tuple)]

    @property
    def runs_user_code(self) -> bool:
        """Whether some values come from a user's function or formula, so that the fields alone do not define them."""
        return any(type(leaf).form is Kernel.form and not leaf.is_precomputed for leaf in self.leaves())

    @property
    def functions(self) -> list[Callable]:
        """The functions in the fields of the parts, in order. A file cannot hold them."""
        values = (getattr(leaf, one.name) for leaf in self.leaves() for one in fields(leaf))
        return [value for value in values if callable(value) and not isinstance(value, Kernel)]

    def stored_columns(self, block: Block) -> Block:
        """The columns of support vectors that a model has to store."""
        return block

    def __call__(self, a: Any, b: Any) -> np.ndarray:
        """The Gram matrix of two arrays of rows."""
        require_valid(a, "the first array")
        require_valid(b, "the second array")
        first, second = (as_block(rows if sparse.issparse(rows) else np.asarray(rows)) for rows in (a, b))
        operator = self.prepare(first)
        return operator.gram(operator.all().index, operator.prepare_like(second).all(), ThreadGroup())

    def __add__(self, other: "Kernel") -> "Kernel":
        first, second = (one if isinstance(one, Sum) else Sum((one,), (1.0,)) for one in (self, other))
        return Sum(first.parts + second.parts, first.weights + second.weights)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product((self, other)) if isinstance(other, Kernel) else Sum((self,), (float(other),))

    __rmul__ = __mul__

    @classmethod
    def name_in_files(cls) -> str:
        return vars(cls).get("stored_name", f"{cls.__module__}.{cls.__qualname__}")

    @classmethod
    def registry(cls) -> dict[str, type["Kernel"]]:
        """Every subclass that this process has defined, by its name in files. Of two definitions the later counts."""
        found: dict[str, type[Kernel]] = {}
        for kind in cls.__subclasses__():
            if "__dataclass_fields__" in vars(kind):  # unpickling a class by value leaves an empty copy of it behind
                found |= {kind.name_in_files(): kind} | kind.registry()
        return found


def _check_definition(kind: type[Kernel]) -> None:
    if "__dataclass_fields__" not in vars(kind):
        raise TypeError(f"the kernel class {kind.__name__} needs the decorator @dataclass(frozen=True)")
    if kind.formula is not Kernel.formula and kind.form is not Kernel.form:
        raise TypeError(f"{kind.__name__} has a formula of its own, so it must extend Kernel, not a built-in one")


@cache
def named_kernels() -> dict[str, type[Kernel]]:
    """The built-in kernels that a name alone can ask for, because all their fields have defaults."""
    built_in = (kind for kind in Kernel.registry().values() if kind.__module__.startswith("streamsvm.") and kind.name)
    return {kind.name: kind for kind in built_in if all(one.default is not MISSING for one in fields(kind))}


def checked_gram(result: Any, rows: Block, vectors: Block, origin: str) -> np.ndarray:
    """What a user's code returned for these rows and vectors, as a float64 Gram matrix."""
    gram = as_array(result, f"{origin}'s result").astype(np.float64, copy=False)
    if gram.shape != (rows.shape[0], vectors.shape[0]):
        raise ValueError(
            f"{origin} returned shape {gram.shape} for blocks of {rows.shape[0]} and "
            f"{vectors.shape[0]} rows; it must return one value for each pair of rows"
        )
    if not np.isfinite(gram).all():
        raise ValueError(f"{origin} returned NaN or infinity")
    return gram


@dataclass(frozen=True)
class Composite(Kernel):
    parts: tuple[Kernel, ...]
    scaling: None = field(default=None, init=False, repr=False)  # each part has its own

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        if not self.parts or any(not isinstance(part, Kernel) or part.is_precomputed for part in self.parts):
            raise ValueError(f"a {self.name} needs one or more kernels, none precomputed; got {self.parts!r}")

    @property
    def is_psd(self) -> bool:
        return all(part.is_psd for part in self.parts)

    @property
    def takes_objects(self) -> bool:
        return all(part.takes_objects for part in self.parts)

    def fitted(self, gamma: Gamma, scaling: Scaling | None) -> Self:
        return replace(self, parts=tuple(part.fitted(gamma, scaling) for part in self.parts))

    def leaves(self) -> list[Kernel]:
        return [leaf for part in self.parts for leaf in part.leaves()]


@dataclass(frozen=True)
class Sum(Composite):
    """The sum of the kernels in `parts`, each times its number in `weights`; also written `0.5 * a + b`."""

    name, stored_name = "sum", "Sum"
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "weights", tuple(map(float, self.weights)))
        if len(self.weights) != len(self.parts) or not all(0 <= weight < np.inf for weight in self.weights):
            raise ValueError(f"a sum needs one weight >= 0 for each kernel; got {self.weights!r}")

    def prepare(self, block: Block, dtype: np.dtype = FLOAT64) -> KernelOperator:
        return SumOperator([part.prepare(block) for part in self.parts], self.weights)

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        return bounded_sum((part.plain(rows, vectors, dtype) for part in self.parts), self.weights)


@dataclass(frozen=True)
class Product(Composite):
    """The product of the kernels in `parts`; also written `a * b`."""

    name, stored_name = "product", "Product"

    def prepare(self, block: Block, dtype: np.dtype = FLOAT64) -> KernelOperator:
        return ProductOperator([part.prepare(block) for part in self.parts])

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        return bounded_product(part.plain(rows, vectors, dtype) for part in self.parts)
