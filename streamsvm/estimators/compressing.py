"""`compress`, for the kernel estimators."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from streamsvm.estimators.inputs import Input
from streamsvm.estimators.narration import narrated
from streamsvm.estimators.parameters import seed_of, whole
from streamsvm.estimators.scoring import score_of
from streamsvm.execution.session import Session
from streamsvm.model.report import Compression
from streamsvm.rows.mask import read_at
from streamsvm.rows.source import MemoryRows
from streamsvm.training.compression.compress import Compressed, compress


def compressed(estimator: Any, X: Any, y: Any, n_vectors: int) -> Any:
    whole(1).check("n_vectors", n_vectors)
    estimator._check_parameters()
    inputs, model = estimator._aligned_input(X, y), estimator._fitted()
    if model.expansion.kernel.is_precomputed:
        raise ValueError('a model with kernel="precomputed" cannot be compressed: it has no vectors of its own')
    with narrated(estimator.verbose), Session(estimator._resources().for_prediction()) as session:
        result = compress(session, inputs.source, model, int(n_vectors), seed_of(estimator.random_state))
    small, report = clone(estimator).set_params(warm_start=False), model.report
    if result.expansion is not model.expansion:
        size = result.expansion.vectors.n_rows
        report = report.without_certificate("approximate: compressed from a larger model")
        report = replace(report, approximation=f"compression to {size:,} vectors", support_vectors=size, problems=())
        model = replace(model, expansion=result.expansion, support=None, vector_classes=None, scales=None)
    small._adopt(model)
    small._adopt(replace(model, report=replace(report, compression=_losses(estimator, small, inputs, result))))
    return small


def _losses(large: Any, small: Any, inputs: Input, result: Compressed) -> Compression:
    test, agreement = replace(inputs, source=MemoryRows(result.test_block), weights=None), None
    if test.source.n_features > large._fitted().n_features:  # which only text may be
        test = replace(test, first_index=large._fitted().first_index or 0)
    scores: tuple[float | None, float | None] = None, None
    if (scheme := large._fitted().scheme) != "regression":
        same = large.predict(test) == small.predict(test)
        agreement = float(same.reshape(len(same), -1).all(axis=1).mean())
    if (read := inputs.labels) is not None and scheme != "novelty":
        truth = read_at(read, result.test_rows)
        test = replace(test, labels=lambda start, stop: truth[start:stop])
        scores = score_of(large, test, None, None), score_of(small, test, None, None)
    sizes = (one._fitted().expansion.vectors.n_rows for one in (large, small))
    error = result.error * large._fitted().target_deviation
    return Compression(next(sizes), next(sizes), result.is_moved, len(result.test_rows), error, agreement, *scores)
