"""The automatic model on a Dask cluster is the one that a single machine makes, and gives the same answers."""

import json
import pickle
import shutil

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import streamsvm
from streamsvm import AutoSVC, AutoSVR
from streamsvm.cli.main import main
from streamsvm.execution.dask.link import DaskLink
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Resources
from streamsvm.passes.prediction import outputs
from streamsvm.rows.source import MemoryRows
from streamsvm.trainers.staged import plan
from tests.execution.brief import Briefly, briefly, in_parts
from tests.execution.processes import Census, Saboteur
from tests.staged_models import plain_outputs, rows, staged_model

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")


def orders(n_rows, seed=0):
    random = np.random.default_rng(seed)
    x, z, plan = random.random(n_rows), random.random(n_rows), random.choice(["basic", "plus", "pro"], n_rows)
    size = np.sin(12 * x) * np.sin(12 * z) + (plan == "pro") + 0.2 * random.normal(size=n_rows)
    table = pd.DataFrame({"x": x, "z": np.where(random.random(n_rows) < 0.05, np.nan, z), "plan": plan})
    return table.assign(name=[f"n{seed}-{row}" for row in range(n_rows)], size=np.exp(size))


def as_files(table, folder, count=3):
    folder.mkdir()
    for number, own in enumerate(np.array_split(np.arange(len(table)), count)):
        table.iloc[own].to_csv(folder / f"{number}.csv", index=False)
    return str(folder)


def in_classes(table, *cuts):
    return table.assign(size=np.array(["small", "large", "huge"])[np.searchsorted(cuts, table["size"])])


@pytest.fixture
def brief(site):
    site.client.register_plugin(Briefly(), name="brief")
    with briefly():
        yield site.client
    site.client.unregister_worker_plugin("brief")


@pytest.fixture
def two_classes(tmp_path):
    return tuple(as_files(in_classes(orders(n, n), 1.4), tmp_path / name) for n, name in ((4500, "old"), (900, "new")))


@pytest.mark.parametrize("n_vectors", [300, 60_000])
def test_workers_give_the_plain_outputs_whether_or_not_the_vectors_fit(client, n_vectors):
    model, X = staged_model("ovr", n_vectors), rows(200)
    found = np.concatenate(list(outputs(Resources(memory="32MB", client=client), model.expansion, MemoryRows(X))))
    assert bool(model.expansion.cache) == (n_vectors == 300)
    np.testing.assert_allclose(found[::40], plain_outputs(model, X[::40]), atol=1e-9)


def assert_same_evaluation(model, new):
    ours = streamsvm.evaluate(model, new).to_dict()
    theirs = streamsvm.evaluate(pickle.loads(pickle.dumps(model)), new).to_dict()
    assert pd.json_normalize(ours).columns.tolist() == pd.json_normalize(theirs).columns.tolist()
    rounded = (json.loads(json.dumps(one), parse_float=lambda text: f"{float(text):.7g}") for one in (ours, theirs))
    assert next(rounded) == next(rounded)


CASES = {
    "two classes": (AutoSVC, (1.4,), {"id": "name"}),
    "three weighted classes": (AutoSVC, (1, 2), {"class_weight": {"small": 2, "large": 1, "huge": 0.5}}),
    "logarithms": (AutoSVR, (), {"log_target": True}),
    "groups": (AutoSVC, (1.4,), {"group": "shop"}),
    "times": (AutoSVR, (), {"time": "shop"}),
}


@pytest.mark.filterwarnings("ignore:left out since")
@pytest.mark.parametrize("case", CASES)
def test_the_model_and_its_evaluation_are_those_of_one_machine(site, brief, tmp_path, case):
    kind, cuts, options = CASES[case]
    table = orders(5200).assign(shop=np.arange(5200) // 5)
    table = in_classes(table, *cuts) if cuts else table
    old, new = as_files(table[:4500], tmp_path / "old"), as_files(table[4400:], tmp_path / "new")
    with site.watched_by(Census()):
        ours = kind(client=brief, **options).fit(old, "size")
        assert all(counts["read"] and counts["cells"] and counts["metric"] for counts in site.census())
    theirs = kind(**options).fit(old, "size")
    assert any(term.tree and term.tree.n_cells > 20 for term in ours.fitted_.model.expansion.stages.terms)
    answer = "predict_proba" if cuts else "predict_interval"
    np.testing.assert_allclose(getattr(ours, answer)(new), getattr(theirs, answer)(new), atol=1e-5)
    assert ours.score(new, "size") == pytest.approx(theirs.score(new, "size"), abs=1e-6)
    known = [one.fitted_.model.known_rows for one in (ours, theirs)]
    np.testing.assert_array_equal(*(one.trained.read(0, 4500) for one in known))
    assert known[0].digest == known[1].digest
    assert_same_evaluation(ours, new)


def test_few_rows_share_their_terms_among_the_workers(site, monkeypatch):
    X, y = (X := np.random.default_rng(0).random((90, 2))), X[:, 0] > X[:, 1]
    with site.watched_by(Census()):
        ours = AutoSVC(client=site.client).fit(X, y)
        assert all(counts["stage"] for counts in site.census())
    np.testing.assert_allclose(ours.predict_proba(X), AutoSVC().fit(X, y).predict_proba(X), atol=1e-6)


def test_arrays_with_rows_of_no_weight(brief):
    table, weights = orders(4500), np.arange(4500) % 3 * (np.arange(4500) > 2300)
    X, y = table[["x", "z"]].fillna(0).to_numpy(), table["size"].to_numpy()
    ours, theirs = (AutoSVR(client=where).fit(X, y, weights) for where in (brief, None))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


def test_metrics_from_a_pool_of_the_rows_do_about_as_well(brief, two_classes, monkeypatch):
    old, new = two_classes
    expected = AutoSVC(id="name").fit(old, "size").score(new, "size")
    monkeypatch.setattr(plan, "_MOST_POOL_ROWS", 1500)
    assert AutoSVC(client=brief, id="name").fit(old, "size").score(new, "size") == pytest.approx(expected, abs=0.03)


def test_the_driver_takes_only_samples_of_the_rows(brief, tmp_path, monkeypatch):
    """Its samples are of fixed sizes. These are made small here, so that they are far fewer than the rows."""
    old, sizes, results = as_files(in_classes(orders(4500), 1.4), tmp_path / "old"), [], DaskLink.results

    def noted(link, blocks):
        found = results(link, blocks)
        arrays = (getattr(one, "positions", one) for one in found)
        sizes.append(sum(len(one) for one in arrays if isinstance(one, np.ndarray) and one.ndim > 1))
        return found

    monkeypatch.setattr(DaskLink, "results", noted)
    monkeypatch.setattr("streamsvm.fitting.remembering.MOST_ROWS", 100)
    monkeypatch.setattr(plan, "_MOST_POOL_ROWS", 1000)
    with in_parts():
        model = AutoSVC(client=brief, id="name").fit(old, "size")
    assert 0 < max(sizes) < 1100
    assert all(term.vectors.copy is None for term in model.fitted_.model.expansion.stages.terms if term.tree)


def test_a_model_outlasts_its_cluster_unless_it_stays_in_parts(site, brief, two_classes, tmp_path, caplog):
    old, new = two_classes
    with Client(site.address, set_as_default=False) as client:
        small = AutoSVC(client=client, id="name").fit(old, "size")
        with in_parts():
            large = AutoSVC(client=client, id="name").fit(old, "size")
        expected = large.predict_proba(new)
        large.save(folder := f"{tmp_path}/model/")
        large.save(file := tmp_path / "model.h5")
    assert "stays in parts" in caplog.text
    np.testing.assert_allclose(small.predict_proba(new), expected, atol=1e-12)
    with pytest.raises(ConnectionError, match="must be saved while its cluster runs"):
        large.predict(new)
    shutil.move(folder, tmp_path / "moved")
    for path, where in ((tmp_path / "moved", None), (tmp_path / "moved", brief), (file, brief)):
        found = streamsvm.load(path, memory="32MB").set_params(client=where).predict_proba(new)
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_model_in_parts_outlives_a_worker_and_keeps_its_own_connection(site, brief, two_classes):
    old, new = two_classes
    with in_parts():
        model = AutoSVC(client=site.address, id="name").fit(old, "size")
    expected = model.predict_proba(new)
    site.staff(1)
    np.testing.assert_allclose(model.predict_proba(new), expected, atol=1e-12)


def test_a_worker_that_dies_in_a_shuffle_changes_nothing(site, brief, two_classes, tmp_path):
    old, new = two_classes
    with site.watched_by(Saboteur("return", trace := tmp_path / "trace")):
        ours = AutoSVC(client=brief, id="name").fit(old, "size")
    expected = AutoSVC(id="name").fit(old, "size").predict_proba(new)
    assert trace.exists()
    np.testing.assert_allclose(ours.predict_proba(new), expected, atol=1e-5)


@pytest.mark.parametrize(("stage", "goes_on_there"), [("stage 1", True), ("stage 2", True), ("stage 1", False)])
def test_a_checkpoint_resumes_on_the_cluster_or_off_it(brief, two_classes, tmp_path, stage, goes_on_there):
    def interrupt(progress):
        if progress.stage == stage and (progress.share or stage != "stage 1"):
            raise KeyboardInterrupt

    (old, new), options = two_classes, {"id": "name", "memory": "300MB"}
    with pytest.raises(KeyboardInterrupt), reporting(interrupt):
        AutoSVC(client=brief, checkpoint=tmp_path / "run.h5", **options).fit(old, "size")
    resumed = AutoSVC(client=brief if goes_on_there else None, checkpoint=tmp_path / "run.h5", **options).fit(
        old, "size"
    )
    np.testing.assert_allclose(
        resumed.predict_proba(new), AutoSVC(**options).fit(old, "size").predict_proba(new), atol=1e-5
    )


def test_the_time_limit_gives_the_stages_so_far(brief, two_classes, monkeypatch):
    def run_out(progress):
        if progress.stage == "stage 2":
            object.__setattr__(sessions[-1].executor.threads, "deadline", 0)

    def noted(session, resources):
        begin(session, resources)
        sessions.extend([session] if resources.max_time else [])

    (old, new), sessions, begin = two_classes, [], Session.__init__
    monkeypatch.setattr(Session, "__init__", noted)
    with reporting(run_out), pytest.warns(streamsvm.ConvergenceWarning, match="max_time"):
        model = AutoSVC(client=brief, id="name", max_time=500).fit(old, "size")
    assert model.report_.choice.chosen == "staged" and model.score(new, "size") > 0.7


def test_predictions_stay_on_the_workers_as_a_dask_array(brief, two_classes):
    model = AutoSVC(client=brief, id="name").fit(two_classes[0], "size")
    frame = dd.from_pandas(table := orders(700, 5).drop(columns="size"), 4)
    found = frame.assign(guess=model.predict_dask(frame)).compute(scheduler=brief)
    np.testing.assert_array_equal(found["guess"], model.predict(table))
    chances = model.predict_dask(two_classes[1], "predict_proba").compute(scheduler=brief)
    np.testing.assert_allclose(chances, model.predict_proba(two_classes[1]), atol=1e-12)
    with pytest.raises(ValueError, match="predict_dask needs client"):
        model.set_params(client=None).predict_dask(table)


@pytest.mark.parametrize(("cuts", "options", "name"), [((1.4,), [], "out"), ((), ["--interval", "0.8"], "out.parquet")])
def test_a_folder_of_predictions_has_the_lines_of_one_file(site, brief, tmp_path, capsys, cuts, options, name):
    table = in_classes(orders(3400), *cuts) if cuts else orders(3400)
    old, new = as_files(table[:2500], tmp_path / "old"), as_files(table[2400:], tmp_path / "new")
    for path in (f"{new}/0.csv", f"{new}/2.csv"):
        with open(path, "a") as file:
            file.write(",,,,\n")
    there, model = ["--scheduler", site.address, "--json"], f"{tmp_path}/model/"
    assert not main(["tune", old, model, "--label", "size", "--id", "name", *there])
    capsys.readouterr()
    reports = []
    for output, where in ((f"{name}/", there), ("one.csv", ["--json"]), ("alone/", ["--json"]), (None, there)):
        assert not main(
            ["predict", new, model, *([f"{tmp_path}/{output}"] if output else []), *options * bool(output), *where]
        )
        reports.append(pd.json_normalize(json.loads(capsys.readouterr().out)))
        pd.testing.assert_frame_equal(reports[-1], reports[0])
    assert reports[0]["twins.rows"][0] == 100 and (tmp_path / name / "_SUCCESS").exists()
    read, expected = pd.read_parquet if "." in name else pd.read_csv, pd.read_csv(tmp_path / "one.csv")
    found = pd.concat(map(read, sorted((tmp_path / name).glob("part-*"))), ignore_index=True)
    pd.testing.assert_frame_equal(found.replace({"name": {"": np.nan}}), expected, check_dtype=False)
    pd.testing.assert_frame_equal(pd.read_csv(*(tmp_path / "alone").glob("part-*")), expected)
    assert (
        main(["predict", new, model, f"{tmp_path}/{name}/", *there])
        and "must be new or empty" in capsys.readouterr().err
    )


def test_a_folder_that_the_workers_cannot_see_gets_the_model_but_no_predictions(
    site, brief, two_classes, tmp_path, monkeypatch, capsys
):
    (old, new), there = two_classes, ["--scheduler", site.address]
    with in_parts():
        model = AutoSVC(client=brief, id="name").fit(old, "size")
    monkeypatch.chdir(tmp_path)
    model.save("/proc/self/cwd/model/")
    np.testing.assert_allclose(streamsvm.load("model").predict_proba(new), model.predict_proba(new), atol=1e-12)
    assert main(["predict", new, "model", "/proc/self/cwd/out/", *there])
    assert "name a folder on a shared disk, or a URL" in capsys.readouterr().err and not list(
        (tmp_path / "out").iterdir()
    )
