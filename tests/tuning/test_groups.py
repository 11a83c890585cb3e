import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import streamsvm
from streamsvm import SVC, LinearSVC, grid_search
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Resources
from streamsvm.storage.datasets.groups import Groups
from streamsvm.storage.files.column import FileColumn, MemoryColumn
from streamsvm.storage.keys import Workspace, scrambled
from streamsvm.tuning.folds import make_folds, with_groups
from streamsvm.tuning.validation import checked_input, held_out_predictions

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def converted(tmp_path):
    def convert(table, name="rows.h5", **options):
        streamsvm.convert(table, tmp_path / name, label="y", **options)
        return streamsvm.open_dataset(tmp_path / name)

    return convert


def visits(noise, n_people=120):
    """Three rows for each person, whose label is a coin flip."""
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.normal(size=(n_people, 4)), columns=list("abcd"))
    table = pd.concat([people.assign(y=random.integers(2, size=n_people), id=np.arange(n_people).astype(str))] * 3)
    return table.assign(a=table.a + noise * random.normal(size=len(table))).reset_index(drop=True)


def folds_of(data):
    with Session(Resources()) as session:
        return make_folds(SVC(), with_groups(session, checked_input(SVC(), data, None)), 5)


def test_groups_are_the_connected_rows_also_when_the_keys_do_not_fit_in_memory():
    random, work, n_rows = np.random.default_rng(0), Workspace(2_000_000), 40_000
    first, second = random.integers(n_rows, size=(2, n_rows)) * (random.random((2, n_rows)) < 0.7)
    groups = Groups.of(work, [MemoryColumn(scrambled(first)), MemoryColumn(scrambled(second))])
    rows, nodes = np.tile(np.arange(n_rows), 2), np.r_[first + n_rows, second + 2 * n_rows]
    has_key = np.r_[first, second] > 0
    links = sparse.coo_array((np.ones(has_key.sum()), (rows[has_key], nodes[has_key])), (3 * n_rows,) * 2)
    components = pd.Series(np.arange(n_rows)).groupby(connected_components(links, directed=False)[1][:n_rows])
    assert isinstance(groups.leaders, FileColumn)
    assert np.array_equal(groups.leaders.read(0, n_rows), components.transform("min"))


def test_a_split_keeps_an_id_on_one_side_and_shares_out_those_of_a_rare_class(converted):
    table = visits(0.01).assign(y=lambda table: (table.index >= 350).astype(int))
    for seed in range(5):
        train, test = converted(table, id="id").split(0.3, random_state=seed)
        assert not set(train.ids()) & set(test.ids()) and (len(test), test.labels().sum()) == (108, 3)


def test_ids_that_are_empty_or_all_different_leave_the_split_as_it_is_without_them(converted):
    table = visits(0.01).assign(id=[str(at) if at % 2 else "" for at in range(360)])
    with_ids, without = converted(table, id="id"), converted(table, "other.h5", drop="id")
    assert np.array_equal(with_ids.split(0.3)[1].positions(), without.split(0.3)[1].positions())


@pytest.mark.parametrize(("noise", "role"), [(0.01, "id"), (0, "drop")])
def test_neither_folds_nor_probabilities_gain_by_memorising_a_person(converted, noise, role):
    data, model = converted(table := visits(noise), **{role: "id"}), SVC(C=100, gamma=5)
    assert np.mean(held_out_predictions(model, data) == table.y) < 0.65
    for options in ({}, {"max_rows": 200}, {"start_rows": 100}):
        assert grid_search(model, data, grid={"gamma": [5]}, refit=False, **options).best_score_ < 0.65
    assert model.set_params(probability=True).fit(data).predict_proba(data).max() < 0.95
    assert grid_search(model, data, grid={"C": [100]}, metric="neg_log_loss", refit=False).best_score_ > -0.8


def test_copies_that_come_of_having_few_values_are_spread_over_the_folds(converted):
    table = pd.DataFrame(np.random.default_rng(0).integers(4, size=(600, 4)), columns=list("abcy"))
    keys = table.a * 16 + table.b * 4 + table.c
    assert all(keys[fold.test.all()].isin(keys[fold.train.all()]).mean() > 0.9 for fold in folds_of(converted(table)))


def test_a_class_of_one_person_is_named(converted):
    table = visits(0.01)
    with pytest.raises(ValueError, match="class True have one id"):
        folds_of(converted(table.assign(y=table.id == "7"), id="id"))


def test_folds_saved_for_other_ids_are_not_used(converted, tmp_path):
    table, model = visits(0.01), SVC(probability=True, checkpoint=tmp_path / "run.h5")
    data, other = converted(table, id="id"), converted(table.assign(id=table.index // 3), "other.h5", id="id")
    options = {"grid": {"C": [1]}, "checkpoint": tmp_path / "search.h5", "refit": False}
    grid_search(SVC(), data, **options)
    with pytest.raises(ValueError, match="from another run"):
        grid_search(SVC(), other, **options)
    first = model.fit(data).probA_.copy()
    assert model.fit(other).probA_ == pytest.approx(SVC(probability=True).fit(other).probA_, abs=0.02)
    assert model.probA_ != pytest.approx(first, abs=0.1)


def rare_class(n_rows, share, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(n_rows) < share
    return random.normal(size=(n_rows, 2)) + 2.0 * y[:, None] * [1, 0], y


def precision(truth, predicted):
    return truth[predicted].mean()


@pytest.mark.parametrize("metric", ["precision", "precision_macro", "neg_log_loss", precision])
def test_a_sample_with_more_of_a_rare_class_scores_as_all_the_rows_do(metric):
    model, options = LinearSVC(class_weight="balanced"), {"grid": {"C": [1]}, "metric": metric, "refit": False}
    X, y = rare_class(15_000, 0.01)
    whole, sampled = (grid_search(model, X, y, folds=2, max_rows=rows, **options).best_score_ for rows in (None, 1500))
    assert sampled == pytest.approx(whole, abs=0.015)


def test_a_first_round_scores_a_rare_class_at_its_true_share():
    X, y = rare_class(8100, 0.001)
    result = grid_search(SVC(), X, y, grid={"C": [0.01]}, start_rows=100, folds=2, refit=False)
    assert result.table[0].first_round[1] == pytest.approx(1 - y.mean())


def test_log_loss_counts_the_folds_that_lack_a_rare_class():
    X, y = rare_class(200, 0)
    y[:3] = True
    result = grid_search(SVC(), X, y, grid={"C": [1]}, metric="neg_log_loss", refit=False)
    scores = np.sort(result.table[0].fold_scores)
    assert (scores[:3] < -0.05).all() and (scores[3:] > -0.05).all()


def test_probabilities_from_a_sample_give_a_rare_class_its_true_share():
    X, y = rare_class(20_000, 0.001)
    model = SVC(subsample=200, finish="none", probability=True, kernel="linear").fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() < 0.004
