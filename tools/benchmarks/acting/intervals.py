"""The coverage and the width of AutoSVR's 90% intervals, beside split conformal intervals around LightGBM."""

import numpy as np

import streamsvm
from tools.benchmarks.acting.tables import listed, split_of
from tools.benchmarks.automatic.results import chosen
from tools.benchmarks.automatic.trees import fit_lightgbm
from tools.benchmarks.harness import Row

_COVERAGE, _SIZES, _TEST_ROWS = 0.9, (5000, 100_000), 10_000


def run() -> list[Row]:
    rows = []
    for name in (name for name, task in listed() if task == "regression"):
        for n_train in sorted({len(split_of(name, 0, size, 0)[0]) for size in _SIZES}):
            ours, theirs = np.array([_measured(name, one, n_train) for one in chosen("SPLITS", range(3))]).swapaxes(
                0, 1
            )
            cells = {"table": name, "rows": n_train, "test rows": len(split_of(name, 0, n_train, _TEST_ROWS)[1])}
            cells |= {"coverage, %": ", ".join(f"{one:.1f}" for one in 100 * ours[:, 1:].mean(axis=1))}
            for title, own in (("worst fifth, %", ours), ("LightGBM's worst fifth, %", theirs)):
                cells[title] = f"{100 * own[:, 1:].mean(axis=0).min():.1f}"
            cells["width ÷ LightGBM's"] = f"{ours[:, 0].mean() / theirs[:, 0].mean():.2f}"
            rows.append(Row("90% intervals", cells))
    return rows


def _measured(name: str, split: int, n_train: int) -> list[list[float]]:
    train, test = split_of(name, split, n_train, _TEST_ROWS)
    model, X, y = streamsvm.AutoSVR().fit(train, "target"), train.drop(columns="target"), train["target"].to_numpy()
    predict = fit_lightgbm(X[: (cut := 4 * len(y) // 5)], y[:cut], 0)
    reach = np.quantile(np.abs(predict(X[cut:]) - y[cut:]), _COVERAGE, method="weibull")
    theirs, truth = predict(test.drop(columns="target")), test["target"].to_numpy()
    return [
        _figures(model.predict(test), *model.predict_interval(test, _COVERAGE).T, truth=truth),
        _figures(theirs, theirs - reach, theirs + reach, truth=truth),
    ]


def _figures(predicted: np.ndarray, *ends: np.ndarray, truth: np.ndarray) -> list[float]:
    """The mean width, and the coverage in each fifth of the predictions."""
    is_covered = ((ends[0] <= truth) & (truth <= ends[1]))[np.argsort(predicted, kind="stable")]
    return [float(np.mean(ends[1] - ends[0])), *(float(own.mean()) for own in np.array_split(is_covered, 5))]
