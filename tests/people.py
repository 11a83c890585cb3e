"""A generated table of customers, with text, dates and gaps."""

import numpy as np
import pandas as pd


def customers(n_rows=300, seed=0):
    random = np.random.default_rng(seed)
    age, plan = random.integers(18, 80, n_rows), random.choice(["basic", "family plan", "pro"], n_rows)
    joined = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(700 * 1440, size=n_rows), "min")
    spend = np.where(random.random(n_rows) < 0.1, np.nan, random.gamma(2, 400, n_rows).round(2))
    risk = (age - 50) / 10 + 2 * (plan == "pro") + 0.5 * random.normal(size=n_rows)
    columns = {"customer": [f"{number:05}" for number in range(n_rows)], "age": age, "spend": spend, "plan": plan}
    columns |= {"town": np.where(random.random(n_rows) < 0.1, None, random.choice(list("ABCDEF"), n_rows))}
    columns |= {"joined": joined, "outcome": np.where(risk > 2, "left", "stayed"), "value": 2e5 + 5e4 * risk}
    return pd.DataFrame(columns)
