"""Automatic models in files and pickles."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import streamsvm
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import ColumnRows, FileColumn
from tests.staged_models import estimator_of, frame_of, plain_outputs, rows, staged_model

pytestmark = pytest.mark.filterwarnings("ignore:.*training never saw")


def with_terms(model, terms):
    stages = replace(model.expansion.stages, terms=tuple(terms))
    return replace(model, expansion=replace(model.expansion, stages=stages))


def in_scratch(model, folder):
    moved = {}
    for term in model.expansion.stages.terms:
        for source in {term.vectors, term.coefficients} - moved.keys():
            column = FileColumn(folder / "scratch", source.n_rows, (np.float32, (source.n_features,)))
            column.write(0, source.block)
            moved[source] = ColumnRows(column)
    terms = model.expansion.stages.terms
    return with_terms(
        model, (replace(one, vectors=moved[one.vectors], coefficients=moved[one.coefficients]) for one in terms)
    )


@pytest.mark.parametrize("scheme", ["binary", "ovr"])
def test_file_and_pickle_keep_the_outputs_and_share_the_vectors(scheme, tmp_path):
    model, X = staged_model(scheme), rows(50)
    estimator = estimator_of(in_scratch(model, tmp_path))
    estimator.save(tmp_path / "model.h5")
    pickled = pickle.dumps(estimator)
    assert b"streamsvm." not in pickled
    for copy in (estimator, streamsvm.load(tmp_path / "model.h5"), pickle.loads(pickled)):
        terms = copy._model.expansion.stages.terms
        assert terms[2].vectors is terms[3].vectors and (copy._model.link == model.link).all()
        found = copy.decision_function(frame_of(X)).reshape(50, -1)
        np.testing.assert_allclose(found, plain_outputs(model, X), atol=1e-10)


def test_large_model_stays_in_its_file_even_when_it_is_saved_over_that(tmp_path):
    model, X, path = staged_model("ovr", 150_000), rows(2), tmp_path / "model.h5"
    estimator_of(model).save(path)
    loaded = streamsvm.load(path, memory="16MB")
    sources = {one for term in loaded._model.expansion.stages.terms for one in (term.vectors, term.coefficients)}
    assert 3e6 < sum(one.block.nbytes for one in sources if isinstance(one, MemoryRows)) < 4.2e6
    loaded.save(path)
    for copy in (loaded, streamsvm.load(path), pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_allclose(copy.decision_function(frame_of(X)), plain_outputs(model, X), atol=1e-9)


EDITS = [
    lambda term: replace(term, vectors=MemoryRows(term.vectors.block + 1)),
    lambda term: replace(term, vectors=MemoryRows(term.vectors.block[:, :4])),
    lambda term: replace(term, coefficients=MemoryRows(term.coefficients.block[1:])),
    lambda term: replace(term, weights=np.ones(2)),
    lambda term: replace(term, metric=replace(term.metric, warp=term.metric.warp[1:])),
    lambda term: replace(term, tree=replace(term.tree, entries=term.tree.entries + 9)),
    lambda term: replace(term, tree=replace(term.tree, children=term.tree.children.clip(max=0))),
]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("number", [2, 3])
def test_file_with_a_wrong_size_or_index_is_refused(edit, number, tmp_path):
    model = staged_model()
    estimator_of(with_terms(model, [edit(model.expansion.stages.terms[number])])).save(tmp_path / "model.h5")
    with pytest.raises(ValueError, match=r"model\.h5 was edited"):
        streamsvm.load(tmp_path / "model.h5")
