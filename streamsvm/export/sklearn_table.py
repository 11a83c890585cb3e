"""A table's encoding as a ColumnTransformer. It has no function of ours, so that it unpickles anywhere."""

from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from streamsvm.model.table import CYCLE_DAYS, MISSING, TableColumn, TableEncoding


def column_transformer(table: TableEncoding) -> ColumnTransformer:
    parts = [(f"column {number}", _encoder(one), [one.name]) for number, one in enumerate(table.columns)]
    examples = {"number": 0.0, "date": "1970-01-01", "time": "00:00:00"}
    row = {one.name: [one.categories[0] if one.categories else examples[one.kind]] for one in table.columns}
    return ColumnTransformer(parts, sparse_threshold=0).fit(pd.DataFrame(row))


def _steps(*functions: Any) -> list[FunctionTransformer]:
    return list(map(FunctionTransformer, functions))


def _encoder(column: TableColumn) -> Any:
    as_text = methodcaller("astype", "string"), methodcaller("fillna", MISSING)
    strip = methodcaller("map", str.strip)
    if column.kind == "category":
        cleaning = _steps(*as_text, strip, methodcaller("replace", column.spellings), methodcaller("astype", object))
        one_hot = OneHotEncoder(categories=[list(column.categories)], handle_unknown="ignore", sparse_output=False)
        return make_pipeline(*cleaning, one_hot)
    reading = [methodcaller("to_numpy", np.float64, na_value=np.nan)]
    if column.kind != "number":
        parse: Any = partial(pd.to_datetime, utc=True, format="ISO8601")
        reading = [*as_text, methodcaller("radd", "1970-01-01 ")] if column.kind == "time" else []
        reading += [methodcaller("replace", "1970-01-01 ", None)] * (column.kind == "time")
        reading += [methodcaller("apply", parse), methodcaller("sub", pd.Timestamp(0, tz="UTC"))]
        reading += [methodcaller("div", pd.Timedelta(days=1)), methodcaller("to_numpy", np.float64)]
    features = _steps(partial(np.add, -column.origin))
    for cycle in column.cycles:
        angle = partial(np.multiply, 2 * np.pi / CYCLE_DAYS[cycle])
        features += [make_pipeline(*_steps(angle, wave)) for wave in (np.sin, np.cos)]
    filled = make_pipeline(SimpleImputer(strategy="constant", fill_value=column.fill), make_union(*features))
    return make_pipeline(*_steps(*reading), make_union(filled, *_steps(np.isnan)) if column.marks_missing else filled)
