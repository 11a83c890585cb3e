"""Recompute a model's certificate from the data, in float64, trusting nothing that training reported."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamsvm.kernels.points import FLOAT64
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.rows.source import spans
from streamsvm.training.data import Data
from streamsvm.training.finish import certify, measure
from streamsvm.training.ledger import Ledger
from streamsvm.training.options import Method
from streamsvm.training.problems import Problem
from streamsvm.training.result import report_of
from streamsvm.training.run import Run
from streamsvm.training.scans import catch_up
from streamsvm.training.session import Session
from streamsvm.training.start import warm_up
from streamsvm.training.survey import block_digest
from streamsvm.training.train import open_run
from streamsvm.training.warm_start import Earlier


def verify(session: Session, data: Data, model: Model, problems: Sequence[Problem], tol: float) -> Report:
    """Raises ValueError if the model is no feasible point of these problems at all."""
    expansion = model.expansion
    if model.support is None or expansion.routing is not None:
        raise ValueError("only a single model that records which rows are its support vectors can be verified")
    if len(problems) != expansion.n_outputs:
        raise ValueError("the model was not trained on this data: their classes differ")
    run = open_run(session, data, expansion.kernel, problems, Method(tol, "incremental"))
    _require_own_vectors(run, model, model.support)
    scales = np.ones(len(problems)) if model.scales is None else model.scales
    for track, beta in zip(run.tracks, Earlier(expansion, model.support, 1 / scales).betas(), strict=True):
        warm_up(run.data, track, beta)
        if np.abs(track.beta.net().minus(beta).values).sum() > 1e-8 * np.abs(beta.values).sum():
            raise ValueError(
                "the model's coefficients break this data's bounds or equality constraint: "
                "it was trained with other labels or weights"
            )
    ledger = Ledger(session, run.data, run.tracks)
    catch_up(run, ledger, FLOAT64)
    conditions = measure(run, ledger)
    certify(run, ledger, conditions)
    for number, track in enumerate(run.tracks):  # the intercept must lie within the gap, too
        assert track.certificate is not None
        stray = conditions[number].straying(expansion.intercepts[number] / scales[number])
        track.certificate = track.certificate._replace(gap=max(track.certificate.gap, stray))
    run.position.stage = "done"
    report = report_of(run, scales, len(model.support))
    failure = f"not optimal: the gap over all rows is {report.kkt_gap:.3g}, above tol={tol:g}"
    return replace(report, strategy="verify", message=report.message if report.converged else failure)


def _require_own_vectors(run: Run, model: Model, support: np.ndarray) -> None:
    source, kernel = run.data.source, model.expansion.kernel
    if len(support) and support[-1] >= source.n_rows:
        raise ValueError(
            f"the model was not trained on this data: it uses row {support[-1]:,} of only {source.n_rows:,}"
        )
    for start, stop in spans(len(support), run.plan.block_rows):
        ours, theirs = (
            model.expansion.vectors.read(start, stop),
            kernel.essentials(source.take(support[start:stop])),
        )
        if block_digest(ours, start) != block_digest(theirs, start):
            raise ValueError(
                "the model was not trained on this data: its support vectors differ from the rows that they "
                f"name, between rows {support[start]:,} and {support[stop - 1]:,}"
            )
