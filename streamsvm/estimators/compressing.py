"""`compress`, for the kernel estimators."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import assert_all_finite

from streamsvm.estimators.holdout import Recogniser
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.narration import narrated
from streamsvm.estimators.parameters import seed_of, whole
from streamsvm.estimators.scoring import score_of
from streamsvm.execution.session import Session
from streamsvm.model.report import Compression
from streamsvm.rows.block import Block
from streamsvm.rows.mask import read_at
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.storage.keys import STEP
from streamsvm.training.compression.compress import Compressed, compress


def compressed(estimator: Any, X: Any, y: Any, n_vectors: int) -> Any:
    whole(1).check("n_vectors", n_vectors)
    estimator._check_parameters()
    inputs, model = estimator._aligned_input(X, y), estimator._fitted()
    if model.expansion.kernel.is_precomputed:
        raise ValueError('a model with kernel="precomputed" cannot be compressed: it has no vectors of its own')
    if inputs.labels is not None and model.scheme != "novelty":  # labels that cannot be scored are refused first
        score_of(estimator, _on_block(estimator, inputs, inputs.source.read(0, 1)), None, None)
        for span in spans(inputs.source.n_rows, STEP):
            assert_all_finite(inputs.labels(*span), input_name="y")
    seed, usable = seed_of(estimator.random_state), partial(_usable, estimator, inputs)
    with narrated(estimator.verbose), Session(estimator._resources().for_prediction()) as session:
        result = compress(session, inputs.source, model, int(n_vectors), seed, usable)
    small, report = clone(estimator).set_params(warm_start=False), model.report
    if result.expansion is not model.expansion:
        size = result.expansion.vectors.n_rows
        report = report.without_certificate("approximate: compressed from a larger model")
        report = replace(report, approximation=f"compression to {size:,} vectors", support_vectors=size, problems=())
        model = replace(model, expansion=result.expansion, support=None, vector_classes=None, scales=None)
    small._adopt(model)
    small._adopt(replace(model, report=replace(report, compression=_losses(estimator, small, inputs, result))))
    return small


def _usable(estimator: Any, inputs: Input, positions: np.ndarray, block: Block) -> np.ndarray:
    """The small model is scored on the rows that were held out from the large one, so it must not learn from them."""
    has_weight = np.ones(len(positions), bool) if inputs.weights is None else read_at(inputs.weights, positions) > 0
    if (known := estimator._fitted().known_rows) is None or known.contents is None:
        return has_weight
    rows = Recogniser(estimator)
    with rows.session:
        contents = rows.contents(MemoryRows(block))
        is_held_out, is_twin = rows.work.has(contents, known.contents), rows.work.has(contents, known.trained)
        return has_weight & (is_twin.read(0, len(positions)) | ~is_held_out.read(0, len(positions)))


def _on_block(estimator: Any, inputs: Input, block: Block) -> Input:
    own, model = replace(inputs, source=MemoryRows(block), weights=None), estimator._fitted()
    is_wider = own.source.n_features > model.n_features  # which only text may be
    return replace(own, first_index=model.first_index or 0) if is_wider else own


def _losses(large: Any, small: Any, inputs: Input, result: Compressed) -> Compression:
    test, agreement = _on_block(large, inputs, result.test_block), None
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
