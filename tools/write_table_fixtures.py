"""Write an archive of what a release stores about tables, for the tests to open.

Run it with that release first on the path:

    PYTHONPATH=<a checkout of that release> python tools/write_table_fixtures.py tests/fixtures/tables-v1.zip

The archive has raw tables, and the datasets, models, pickles, checkpoints and search files that were made of them.
`answers.npz` and `<model>.csv` have that release's answers for the rows of `new.csv` or `new.parquet`.
"""

import os
import pickle
import sys
import tempfile
import warnings
import zipfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import streamsvm
from streamsvm.cli.main import main

METHODS = ("predict", "decision_function", "predict_proba", "transform")
MODIFIED_NS = 1_700_000_000 * 10**9  # a dataset's pickle records this of its file, so the test sets it again
ROLES = "--id name --weight weight --categorical zone,region"
CLASSES, VALUES = f"{ROLES} --label outcome --drop value", f"{ROLES} --label value --drop outcome"
MODELS = {
    "classes.h5": ("csv", f"{CLASSES} -b 1"),
    "holdout.h5": ("csv", f"{CLASSES} --holdout 0.25"),
    "values.h5": ("csv", VALUES),
    "typed.h5": ("parquet", CLASSES),
}
ESTIMATORS = {
    "SVC": {"probability": True},
    "LinearSVC": {"probability": True},
    "LinearSVR": {"scale_target": True},
    "ReducedSVC": {"n_basis": 10},
    "ReducedSVR": {"n_basis": 10},
    "KernelPCA": {"n_components": 3, "n_basis": 20},
}
FITS = {
    "exact": ("SVC", {"strategy": "incremental", "chunk_size": 20, "tol": 1e-6}),
    "probabilities": ("SVC", {"probability": True, "tol": 1e-6}),
    "linear": ("LinearSVC", {"tol": 1e-8, "multi_class": "ovr"}),
}
COMMANDS = {
    "train": f"train rows.csv trained.h5 {CLASSES} -q --checkpoint",
    "tune": f"tune rows.csv tuned.h5 {CLASSES} -q --log2c 0,4,2 --log2g -5,-3,2 --folds 3 --checkpoint",
}


def table(n_rows, seed):
    """A column of each kind, with gaps in most."""
    random = np.random.default_rng(seed)
    amount, plan = random.normal(50, 10, n_rows).round(2), random.choice(["basic", "None", "NA", "", "?"], n_rows)
    start = pd.Timestamp("2021-03-01") + pd.to_timedelta(random.integers(0, 800 * 86400, n_rows), "s")
    value = amount / 10 + (plan == "basic") + start.hour / 12 + random.normal(0, 0.3, n_rows)
    columns = {
        "amount": amount,
        "visits": pd.array(random.integers(0, 9, n_rows), "Int64"),
        "active": pd.array(random.random(n_rows) < 0.5, "boolean"),
        "day": start.date,
        "seen": start,
        "zoned": start.tz_localize("+05:30"),
        "region": pd.Categorical(
            random.choice(["north", "south", "east", "west", "null", "1", "1.0", "TRUE", "true"], n_rows)
        ),
    }
    frame = pd.DataFrame(columns).mask(random.random((n_rows, len(columns))) < 0.08)
    return frame.assign(
        name=[f"{number // 2:03}" for number in range(n_rows)],
        plan=plan,
        zone=random.choice([10115, 20095, 80331], n_rows),
        clock=pd.to_datetime(random.choice([6, 14, 22], n_rows), unit="h").time,
        wait=pd.to_timedelta(random.integers(0, 600, n_rows), "s"),
        noise=0.3 + random.integers(0, 2, n_rows) * 1e-16,
        weight=random.choice([0, 1, 1, 1, 2], n_rows),
        value=np.round(value, 3),
        outcome=np.array(["low", "middle", "high"])[np.digitize(value, [5.6, 6.7])],
    )


def write_tables():
    rows, new = table(120, 0), table(30, 1)
    new.loc[0, "amount"], new.loc[1, "plan"], new.loc[2, "seen"] = 999999, "unseen", pd.Timestamp("2031-01-01")
    for name, frame in (("rows", rows), ("new", new)):
        frame.to_parquet(f"{name}.parquet")
        frame.drop(columns="wait").to_csv(f"{name}.csv", index=False)


def run(command):
    assert not main(command.split()), command


@contextmanager
def saves(checkpoint):
    """The name and the content of each version of a checkpoint's files that the block writes, in order."""
    found, replace = [], os.replace

    def noting(source, destination):
        if (name := Path(destination).name).startswith(checkpoint):
            found.append((name, Path(source).read_bytes()))
        replace(source, destination)

    with mock.patch.object(os, "replace", noting):
        yield found


def fit(name, checkpoint):
    kind, parameters = FITS[name]
    estimator = getattr(streamsvm, kind)(scale="mixed", checkpoint=checkpoint, checkpoint_interval=0, n_jobs=1)
    return estimator.set_params(**parameters).fit(streamsvm.open_dataset("classes-rows.h5"))


def answers(name, estimator, rows):
    return {f"{name}.{method}": getattr(estimator, method)(rows) for method in METHODS if hasattr(estimator, method)}


def write_unfinished(name, saved):
    """The files as a run would have left them that was killed just before its last saves."""
    for file, content in saved[: max(len(saved) - 2, 1)]:
        Path(file.replace(name, f"{name}-unfinished")).write_bytes(content)


def write():
    write_tables()
    found = {}
    for model, (suffix, options) in MODELS.items():
        run(f"train rows.{suffix} {model} {options} -q")
        run(f"predict new.{suffix} {model} {model}.csv --decision-values -q")
    run("predict rows.csv holdout.h5 held-out.csv --holdout 0.25 -q")
    for name, options in (("classes", CLASSES), ("values", VALUES)):
        run(f"convert rows.csv {name}-rows.h5 {options} -q")
        os.utime(f"{name}-rows.h5", ns=(MODIFIED_NS, MODIFIED_NS))
    new, data = pd.read_csv("new.csv", dtype=str, keep_default_na=False), streamsvm.open_dataset("classes-rows.h5")
    objects = {}
    for kind, parameters in ESTIMATORS.items():
        rows = streamsvm.open_dataset("values-rows.h5") if kind.endswith("SVR") else data
        objects[kind] = getattr(streamsvm, kind)(scale="mixed", **parameters).fit(rows)
        objects[kind].save(f"{kind}.h5")
        found |= answers(kind, objects[kind], new)
    for name in FITS:
        with saves(f"{name}.h5") as saved:
            found |= answers(name, fit(name, f"{name}.h5"), new)
        write_unfinished(name, saved)
    for name, command in COMMANDS.items():
        with saves(f"{name}.h5") as saved:
            run(f"{command} {name}.h5")
        found |= answers(name, streamsvm.load(model := command.split()[2]), new)
        os.remove(model)
    write_unfinished("tune", saved[:1])
    os.remove("tuned.grid.png")

    objects["search"] = streamsvm.grid_search(streamsvm.SVC(scale="mixed"), data, grid={"C": [1, 8]}, folds=2)
    objects["search"].write_csv("search.csv")
    found |= answers("search", objects["search"].best_estimator_, new)
    objects["evaluation"] = streamsvm.evaluate(objects["SVC"], data, importance=True)
    objects["regression"] = streamsvm.evaluate(objects["LinearSVR"], streamsvm.open_dataset("values-rows.h5"))
    objects["forecast"] = streamsvm.SVC(scale="mixed").forecast(data)
    objects["plain"] = {name: objects[name].to_dict() for name in ("evaluation", "regression")}
    objects["plain"]["forecast"] = vars(objects["forecast"])
    data.paths = ("classes-rows.h5",)  # relative, so that the pickles open wherever the file is
    objects |= {"dataset": data, "split": data.split(0.25)[1], "view": data[10:50][[7, 3, 3, 20]]}
    found |= {f"{name}.positions": objects[name].positions() for name in ("dataset", "split", "view")}
    np.savez("answers.npz", rows=np.asarray(data), **found)
    for name, value in objects.items():
        Path(f"{name}.pkl").write_bytes(pickle.dumps(value))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    destination = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write()
        with zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(os.listdir()):
                archive.write(path)
    print(f"wrote {destination} with {Path(streamsvm.__file__).parent}")
