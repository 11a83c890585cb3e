"""Generate a table of customers, and two interleaved spirals as LIBSVM text. Then make models of them."""

import io
import shlex
import tempfile
from argparse import Namespace
from contextlib import chdir, nullcontext
from pathlib import Path

from streamsvm.cli.console import Parser
from streamsvm.cli.main import dispatch

_TEXTS = {"train.txt": (3000, 1), "test.txt": (1000, 2)}  # rows, seed
_TABLES = {"customers.csv": (1000, 1), "new_customers.csv": (200, 2)}
_STEPS = (
    "tune customers.csv customers.model.h5 --label outcome --id customer --drop value --holdout 0.2 --keep-ids",
    "explain new_customers.csv customers.model.h5 --row 020000",
    "tune customers.csv value.model.h5 --label value --id customer --drop outcome --time joined",
    "predict new_customers.csv value.model.h5 values.csv --interval 0.9 --reasons 2",
    "anomalies customers.csv unusual.csv --id customer",
    "convert train.txt train.h5",
    "train -c 4 -g 8 train.h5 model.h5",
    "verify train.h5 model.h5",
    "predict test.txt model.h5",
)
_OUTPUTS = [f"{name}.model.{kind}" for name in ("customers", "value") for kind in ("h5", "features.png")]
_OUTPUTS += ["values.csv", "unusual.csv"]


def configure(parser: Parser) -> None:
    parser.add_argument("--folder", help="keep the files here (a temporary folder)")


def run(arguments: Namespace) -> int:
    from streamsvm.storage.files.remote import require_local

    require_local(arguments.folder, "--folder")
    texts = {name: _spirals(*size_and_seed) for name, size_and_seed in _TEXTS.items()}
    tables = {name: _customers(*size_and_seed) for name, size_and_seed in _TABLES.items()}
    with nullcontext(arguments.folder) if arguments.folder else tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        _refuse_to_overwrite(folder, texts, "train.h5", "model.h5")
        _refuse_to_overwrite(folder, tables, *_OUTPUTS)
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (texts | tables).items():
            (folder / name).write_bytes(text)
        print(f"Wrote {', '.join(tables | texts)} to {folder}.")
        with chdir(folder):
            for step in _STEPS:
                print(f"\n$ streamsvm {step}", flush=True)
                if status := dispatch(shlex.split(step)):
                    return status
    return 0


def _refuse_to_overwrite(folder: Path, texts: dict[str, bytes], *outputs: str) -> None:
    """The names are common ones, so only an earlier demo's files may be replaced."""
    present = [name for name in (*texts, *outputs) if (folder / name).exists()]
    if present and not all(name in present and (folder / name).read_bytes() == text for name, text in texts.items()):
        raise ValueError(f"{folder / present[0]} exists, and the demo would replace it; name another --folder")


def _customers(n_rows: int, seed: int) -> bytes:
    """The old and the young are the likeliest to leave, and more so on the dearest plan."""
    import numpy as np

    random, lines = np.random.default_rng(seed), ["customer,age,spend,plan,joined,outcome,value\n"]
    for number in range(n_rows):
        age, spend, plan = random.integers(18, 80), random.gamma(3, 200), random.choice(["basic", "family", "pro"])
        joined, shown = np.datetime64("2022-01-01") + random.integers(1000), f"{spend:.2f}" * (random.random() > 0.1)
        risk = ((age - 48) / 17) ** 2 + (plan == "pro") - spend / 600 + 0.4 * random.normal()
        outcome, value = "left" if risk > 1.5 else "stayed", 9000 - 1500 * risk + 400 * random.normal()
        lines.append(f"{seed:02}{number:04},{age},{shown},{plan},{joined},{outcome},{value:.0f}\n")
    return "".join(lines).encode()


def _spirals(n_rows: int, seed: int) -> bytes:
    """Features 1 and 2 hold the spirals; 3 and 4 are noise."""
    import numpy as np

    from streamsvm.storage.libsvm.text import write_text

    random = np.random.default_rng(seed)
    labels, radii = random.choice([-1, 1], n_rows), np.sqrt(random.uniform(0.01, 1, n_rows))
    arms = labels * radii * np.exp(2.5j * np.pi * radii)
    rows = random.normal(scale=0.09, size=(n_rows, 4))
    rows[:, :2] += np.column_stack([arms.real, arms.imag])
    write_text(text := io.StringIO(), labels, rows.round(4))
    return text.getvalue().encode()
