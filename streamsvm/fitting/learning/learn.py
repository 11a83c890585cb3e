"""Learn a kernel from end to end: search, then let the real SVM choose between the result and one gamma.

The search finds how the features' gammas compare. Trials then find the best multiple of them for the user's C. The
search can overfit, so its result must beat one well-chosen gamma on rows that it did not see. Those are only a fifth,
so a smaller lead there will do if all the rows together bear it out. Unless the result wins by far, gammas halfway
between the two are tried as well.
"""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method, Progress
from streamsvm.fitting.learning.family import Family, Setting
from streamsvm.fitting.learning.neighbourhoods import Neighbourhoods
from streamsvm.fitting.learning.search import STEPS, Search
from streamsvm.fitting.learning.trials import WHOLE_ROWS, Scores, Trials
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.threads import Stopped
from streamsvm.passes.statistics import KernelSpec, read_rows
from streamsvm.problems.formulations import Problem, Separation
from streamsvm.problems.labels import Data
from streamsvm.rows.block import Block, dense
from streamsvm.rows.scaling import ColumnStatistics

_TIME_SHARES = 0.2, 0.4, 0.6  # of max_time, by which the first trials, the search and all of learning must end
_LEAST_ROWS = 20  # with fewer, nothing can be learned
_MOST_POWER = 16  # of 2, by which trials multiply or divide the gammas
_WIN, _CLEAR_WIN = 2.0, 6.0  # in standard errors, on the unseen rows
_NARROW_WIN, _BORNE_OUT = 1.0, 4.0  # the same, and on all rows
_PART_RATIO = 8.0  # between the gammas with which the parts of a sum start, so that each can find a scale of its own
_RACE_STEPS = 12
_SUPPRESSION = 1.5
_TRIAL_STEPS = 8  # as many steps of the search take about as long as the trials of one candidate


class _Candidate(NamedTuple):
    setting: Setting
    scores: Scores


def learn(session: Session, data: Data, spec: KernelSpec, problems: Sequence[Problem], method: Method) -> Kernel:
    """The fitted kernel. If time runs out, it is the best that is known by then."""
    default = KernelSpec(spec.kernel, "scale", spec.scale).fitted(session, data.source)
    family = Family(spec.kernel, default.leaves()[0].scaling, data.source.n_features)
    if not spec.kernel.needs_gamma and len(family.parts) == 1:
        return default
    best, is_hurried = default, False
    try:
        rows = Neighbourhoods(session, _without_ignored_classes(session, data, problems), method.seed)
        if rows.sample.ndim != 2:
            raise ValueError('gamma="learn" needs rows of numbers; for other objects, search the weights on a grid')
        if rows.n_rows >= _LEAST_ROWS and np.ptp(rows.folds(rows.rows)):
            for best in (learner := _Learner(rows, family, problems, method)).kernels():  # noqa: B007
                pass
            is_hurried = learner.is_hurried
    except Stopped:
        is_hurried = True
    if is_hurried:
        message = "max_time cut the learning of the gammas short; the fit, and any checkpoint of it, keep those so far"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return best


class _Learner:
    def __init__(self, rows: Neighbourhoods, family: Family, problems: Sequence[Problem], method: Method) -> None:
        self.rows, self.family, self.problems, self.method = rows, family, problems, method
        self.session, self.class_weights, self.done = rows.session, _class_weights(problems, rows.data), 0
        self.started, self.is_hurried = time.time() - self.session.seconds, False

    def kernels(self) -> Iterator[Kernel]:
        """Yields ever better kernels."""
        family = self.family
        plain = self._at_local_scale(family.plain(1.0))
        best = one_gamma = self._best_multiple(plain, 2, _TIME_SHARES[0])
        yield family.kernel_at(best.setting)
        if family.is_single_gamma:
            return
        start = self._start(plain)
        found = self._searched(start)
        learned = self._best_multiple(found, 1)
        if self._wins(learned, one_gamma):
            best = learned
            yield family.kernel_at(best.setting)
        if self._leads(learned, one_gamma)[0] < _CLEAR_WIN:
            halfway = self._best_multiple(Setting(*((a + b) / 2 for a, b in zip(start, found, strict=True))), 1)
            if self._wins(halfway, best) if best is one_gamma else self._leads(halfway, best)[0] > 0:
                yield family.kernel_at(halfway.setting)

    def _searched(self, start: Setting) -> Setting:
        """A feature that gains early narrows the neighbourhoods, and so can hide what the others would tell together.

        So on large data a second search starts without the features that lead, and the better of the two goes on.
        """
        search = self._continued(Search(self.rows, self.family, start, self.class_weights), _RACE_STEPS)
        if self.rows.n_rows > WHOLE_ROWS and any(self.family.by_feature):
            gains = search.setting.offsets - start.offsets
            leads = (gains - np.median(gains, axis=1, keepdims=True)).clip(min=0)
            other = self._at_local_scale(start._replace(offsets=start.offsets - _SUPPRESSION * leads))
            rival = self._continued(Search(self.rows, self.family, other, self.class_weights), _RACE_STEPS)
            search = min(search, rival, key=lambda one: one.loss)
        return self._continued(search, STEPS).setting

    def _continued(self, search: Search, last: int) -> Search:
        for _ in search.steps(last):
            self._advance(1)
            if self._is_late(_TIME_SHARES[1]):
                break
        return search

    def _start(self, plain: Setting) -> Setting:
        """Features that the user has not scaled start with gammas that even out their ranges."""
        family, start = self.family, plain
        if family.scaling is None and any(family.by_feature):
            offsets = np.outer(family.by_feature, -2 * np.log(_relative_ranges(self.rows.sample)))
            if np.ptp(offsets) > 1:
                start = self._at_local_scale(family.plain(1.0)._replace(offsets=offsets))
        steps = np.arange(len(family.parts)) - (len(family.parts) - 1) / 2
        return start._replace(levels=start.levels + np.log(_PART_RATIO) * steps)

    def _at_local_scale(self, setting: Setting) -> Setting:
        """The multiple of the gammas at which two rows of a neighbourhood have a kernel value of about 1/e."""
        rows, family = self.rows, self.family
        sets = rows.cut(family.kernel_at(setting), 1000, 8, 0)
        factors = np.exp(setting.offsets.max(axis=0)) if setting.offsets.size else 1.0
        if family.scaling is not None:
            factors = factors * family.scaling.factor**2
        blocks = (read_rows(self.session, rows.data.source, own[:: 1 + len(own) // 100]) for own in sets)
        spreads = [float(np.sum(factors * ColumnStatistics.of(block).scatter)) / block.shape[0] for block in blocks]
        positive = [spread for spread in spreads if 0 < spread < np.inf]
        return setting.widened(2 * float(np.median(positive or [1.0])))

    def _best_multiple(self, setting: Setting, first_step: int, time_share: float = _TIME_SHARES[1]) -> _Candidate:
        """Climb in powers of 2 to the multiple of the gammas with the least loss."""
        trials = Trials(
            self.rows, self.family.kernel_at(setting), self.problems, self.method, self._time(_TIME_SHARES[2])
        )
        scores: dict[int, Scores] = {}
        best, step = 0, first_step
        while step:
            near = (best, best - step, best + step) if self.family.kernel.needs_gamma else (best,)
            if powers := [power for power in near if power not in scores and abs(power) <= _MOST_POWER]:
                kernels = [self.family.kernel_at(setting.widened(2.0**-power)) for power in powers]
                scores |= dict(zip(powers, trials.scores(kernels), strict=True))
                best = min(scores, key=lambda power: scores[power].losses.sum())
            else:
                step //= 2
            if self._is_late(time_share):
                break
        self._advance(_TRIAL_STEPS)
        return _Candidate(setting.widened(2.0**-best), scores[best])

    def _wins(self, first: _Candidate, second: _Candidate) -> bool:
        unseen, overall = self._leads(first, second)
        return unseen > (_NARROW_WIN if overall > _BORNE_OUT else _WIN)

    def _leads(self, first: _Candidate, second: _Candidate) -> tuple[float, float]:
        """How much smaller the first's loss is, on the unseen rows that both were tried on, and on all such rows."""
        rows, ours, theirs = np.intersect1d(first.scores.rows, second.scores.rows, return_indices=True)
        gains = second.scores.losses[theirs] - first.scores.losses[ours]
        return _standard_errors(gains[self.rows.folds(rows) == 0]), _standard_errors(gains)

    def _is_late(self, share: float) -> bool:
        self.is_hurried |= (is_late := time.time() > self._time(share))
        return is_late

    def _time(self, share: float) -> float:
        return self.started + share * (self.session.resources.max_time or np.inf)

    def _advance(self, steps: int) -> None:
        self.done, total = self.done + steps, STEPS + _RACE_STEPS + 3 * _TRIAL_STEPS
        if listener := self.session.on_progress:
            listener(Progress("learning the kernel", 0, self.done, total, 0, None, self.done / total))


def _standard_errors(gains: np.ndarray) -> float:
    """The mean, in units of its standard error."""
    return float(gains.mean() / gains.std() * np.sqrt(len(gains))) if len(gains) > 1 and gains.std() else 0.0


def _relative_ranges(sample: Block) -> np.ndarray:
    """Each feature's range without its outliers, as a multiple of the median range."""
    values = dense(sample[:: 1 + sample.shape[0] // 2000]).astype(np.float64)
    inner = np.diff(np.quantile(values, [0.01, 0.99], axis=0), axis=0)[0]
    ranges = np.where(inner > 0, inner, np.ptp(values, axis=0))
    return np.where(ranges > 0, ranges / np.median(ranges[ranges > 0]), 1.0) if ranges.any() else ranges + 1


def _without_ignored_classes(session: Session, data: Data, problems: Sequence[Problem]) -> Data:
    """With weight 0 for the rows of a class whose weight is 0."""
    if (weights := _class_weights(problems, data)) is None or weights.all():
        return data
    column = session.column("weights", data.source.n_rows, np.float64)
    for labels in data.label_blocks():
        column.write(int(labels.rows[0]), labels.weight * (weights[labels.y] > 0))
    return replace(data, weight=column)


def _class_weights(problems: Sequence[Problem], data: Data) -> np.ndarray | None:
    if not isinstance(problems[0], Separation) or data.y is None or data.y.dtype.shape:
        return None
    return None if (weights := problems[0].split.weights) is None else np.array(weights)
