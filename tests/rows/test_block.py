import numpy as np
import pytest
from scipy import sparse

from streamsvm.rows.block import as_block, dense, is_sparse, require_finite, stack, widened

X = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 0]])


@pytest.mark.parametrize(("given", "held"), [("f2", "f4"), ("i2", "f4"), ("i4", "f8"), (">f8", "f8")])
def test_any_array_becomes_c_ordered_floats_that_hold_its_values(given, held):
    block = as_block(np.asfortranarray(X.astype(given)))
    assert block.flags.c_contiguous and block.dtype == held and (block == X).all()


def test_a_clean_array_is_not_copied():
    assert as_block(X) is X


def test_untidy_csr_is_put_in_order_without_touching_the_input():
    given = sparse.csr_array(([1.0, 2.0, 4.0], np.array([2, 0, 2], "i8"), np.array([0, 3], "i8")), shape=(1, 3))
    block = as_block(given)
    assert (block.indices.tolist(), block.data.tolist(), block.indices.dtype) == ([0, 2], [2, 5], np.int32)
    assert (given.indices.tolist(), given.data.tolist()) == ([2, 0, 2], [1, 2, 4])


def test_a_matrix_too_wide_for_int32_indices_is_refused():
    with pytest.raises(ValueError, match="the limit is"):
        as_block(sparse.csr_array((1, 2**31)))


def test_a_stack_is_sparse_if_any_part_is():
    mixed = stack([X, as_block(sparse.csr_array(X))])
    assert is_sparse(mixed) and not is_sparse(stack([X, X]))
    assert (dense(mixed) == np.vstack([X, X])).all()


def test_widening_never_costs_memory_by_a_great_width():
    assert widened(X, 4).tolist() == [[*row, 0] for row in X.tolist()]
    wide = widened(X, 2_000_000_000)
    assert (wide.shape, wide.nnz) == ((3, 2_000_000_000), 3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_named_by_its_place(form, value, word):
    require_finite(form(X), 0, "X")
    with pytest.raises(ValueError, match=f"X contains {word} in row 1,002, column 1"):
        require_finite(form(np.where(X == 3, value, X)), 1000, "X")
