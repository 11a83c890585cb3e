"""The model to return when time is up.

A dual method's iterate can be a poor predictor just after new rows have come in, and a problem may not have
begun at all. So each unfinished problem returns whichever has the least loss on a sample: its latest iterate,
its last one with a small gap, or a small sample's model.
"""

from dataclasses import replace

import numpy as np

from streamsvm.execution.threads import Threads
from streamsvm.kernels.team import Team
from streamsvm.solver.dual import Iterate, duality_gap
from streamsvm.training.run import Run
from streamsvm.training.scans import contribution
from streamsvm.training.slices import Pool
from streamsvm.training.track import Coefficients, Solution, Track

_ROWS = 500


def make_usable(run: Run) -> None:
    run.executor = Threads(Team(run.executor.team.size))
    n_rows = run.data.source.n_rows
    size = min(n_rows, _ROWS, run.plan.pool_rows)
    random = np.random.default_rng(run.method.seed)
    for_training, for_judging = (np.sort(random.choice(n_rows, size, replace=False)) for _ in range(2))
    # The ν problems are left as they are: their β cannot be zero outside a sample.
    tracks = [t for t in run.tracks if t.certificate is None and not t.problem.totals(np.ones(2)).any()]
    small = [Track(track.problem, size, Coefficients.zero(track.problem.sides), np.zeros(1)) for track in tracks]
    run.method = replace(run.method, max_iter=4 * size)
    pools = (Pool(track, run.members(track, for_training), run.method.tol) for track in small)
    list(run.solve_together("sample", for_training, pools))
    for track, fallback in zip(tracks, small, strict=True):
        options = [one for one in (track.solution(), track.settled, fallback.solution()) if one and len(one.beta.rows)]
        if len(options) > 1:
            options = [min((_judged(run, track, one, for_judging) for one in options), key=lambda pair: pair[0])[1]]
        if options:
            track.beta, track.levels = options[0].beta, options[0].levels
            track.gap = fallback.gap if track.gap is None else track.gap


def _judged(run: Run, track: Track, option: Solution, sample: np.ndarray) -> tuple[float, Solution]:
    """Its loss on the sample, which is the duality gap of β = 0 with its fit, and itself with the best intercept."""
    rows = run.members(track, sample)
    if not len(rows):
        return 0.0, option
    dual, fit = track.problem.dual(run.data.labels(rows)), contribution(run, option.beta.net(), rows)
    at = Iterate(np.zeros_like(dual.target), fit, fit)
    levels = [option.levels, *np.quantile(dual.target - fit[:, None], np.linspace(0, 1, 41))[:, None]]
    losses = [duality_gap(dual, at, level) for level in levels]
    return min(losses), option._replace(levels=levels[int(np.argmin(losses))])
