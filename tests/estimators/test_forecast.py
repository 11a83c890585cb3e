import json
import time

import numpy as np
import pytest

import streamsvm
from streamsvm import SVC, SVR, NuSVC, OneClassSVM
from streamsvm.cli import console
from streamsvm.cli.fitting import shortcuts
from streamsvm.cli.main import main
from streamsvm.execution.session import reporting
from streamsvm.fitting import forecast
from streamsvm.fitting.forecast import Allowance, Pilot, extrapolated
from streamsvm.trainers.exact import monitor
from tests.oracle import blobs, wave


@pytest.fixture(autouse=True)
def _short_pilots(monkeypatch):
    monkeypatch.setattr(forecast, "FORECAST_TIME", forecast.FORECAST_TIME._replace(least=0))


@pytest.mark.parametrize("power", [1.0, 1.4, 2.0])
def test_a_power_law_is_continued_and_the_pilots_keep_to_their_share(power, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def pilot(size):
        clock[0] += (seconds := 1e-4 * size**power)
        return Pilot(size, seconds, size**2, round(30 * size**0.5), 3000 * size**0.5)

    found = extrapolated(1_000_000, pilot, Allowance(0.08, 0, np.inf))
    assert found.seconds == pytest.approx(1e-4 * 1e6**power) and 0.02 < found.pilot_seconds / found.seconds <= 0.08
    assert (found.support_vectors, found.model_bytes) == pytest.approx((30_000, 3e6), rel=0.01)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVC(), blobs(12_000, n_classes=3, spread=2)),
        (NuSVC(nu=0.6, finish="route", n_partitions=4), blobs(12_000, spread=2)),
        (SVR(), wave(8000)),
        (OneClassSVM(nu=0.4), blobs(12_000)),
    ],
)
def test_the_size_of_a_noisy_model_is_forecast_and_the_estimator_is_left_unfitted(model, data, tmp_path):
    found = model.forecast(*data)
    assert not hasattr(model, "report_") and found.pilot_rows < found.rows / 2
    model.fit(*data).save(tmp_path / "model.h5")
    assert 0.5 < found.support_vectors / model.report_.support_vectors < 2
    assert 0.5 < found.model_bytes / (tmp_path / "model.h5").stat().st_size < 2


def test_rare_classes_few_rows_and_a_checkpoint_do_not_trouble_it(tmp_path):
    X, y = blobs(3000)
    assert SVC(checkpoint=tmp_path / "run.h5").forecast(X, np.arange(3000) < 2).seconds > 0
    assert SVC(probability=True).forecast(X, np.where(np.arange(3000) < 2, 2, y)).seconds > 0
    assert SVC().forecast(X[:10], y[:10]).support_vectors == len(SVC().fit(X[:10], y[:10]).support_)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_paced", [False, True])
def test_progress_rises_through_a_solve_instead_of_standing_at_the_end(is_paced, monkeypatch):
    monkeypatch.setattr(monitor, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(forecast, "_PACED_ROWS", 1000 if is_paced else 10**9)
    monkeypatch.setattr(forecast, "ROUGH_TIME", Allowance(1, 100, 100))  # whatever the machine's speed
    heard, (X, y) = [], blobs(20_000, spread=2)
    with reporting(heard.append):
        watched = SVC(n_jobs=1).fit(X, y)
    shares = [one.share for one in heard if one.share is not None]
    assert shares == sorted(shares) and shares[0] < 0.5 < shares[-1] <= 1
    assert any(one.seconds_left for one in heard) == is_paced
    assert watched.report_.objective == SVC(n_jobs=1).fit(X, y).report_.objective


def test_the_command_forecasts_and_warns_early_of_a_long_run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with streamsvm.DatasetWriter("data.h5") as writer:
        writer.write(*blobs(3000))
    assert main(["train", "--forecast", "--json", "data.h5"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 3000 and [one.name for one in tmp_path.iterdir()] == [
        "data.h5"
    ]
    monkeypatch.setattr(forecast, "_PACED_ROWS", 1000)
    assert main(["train", "data.h5", "model.h5"]) == 0 and not capsys.readouterr().err
    monkeypatch.setattr(console, "LONG_SECONDS", 0)
    assert main(["train", "--scale", "standard", "data.h5", "model.h5"]) == 0
    (notice,) = capsys.readouterr().err.splitlines()
    assert "this will take about" in notice and "--finish route" in notice and "--scale" not in notice


@pytest.mark.parametrize(
    ("model", "refused"),
    [
        (OneClassSVM(), ["-g learn", "Reduced"]),
        (SVC(kernel="precomputed"), ["--scale", "route", "Reduced"]),
        (SVC(kernel="chi2", strategy="incremental"), ["--scale", "route"]),
        (streamsvm.ReducedSVC(), ["-g learn", "route"]),
    ],
)
def test_no_shortcut_is_offered_that_would_be_refused(model, refused):
    assert all(option in shortcuts(SVC()) and option not in shortcuts(model) for option in refused)
