"""Run benchmarks and write their tables into docs/benchmarks.md.

STREAMSVM_DATA=FOLDER python tools/bench.py [TOPIC ...]

FOLDER holds the public data sets. "automatic" stands for all its parts. Run nothing else on the machine meanwhile.
"""

import argparse
import re
import sys
import warnings
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
    return "" if value is None else str(value)


def tables(rows: list[Any]) -> str:
    lines, titles = [], list(dict.fromkeys(row.table for row in rows))
    for title, group in groupby(sorted(rows, key=lambda row: titles.index(row.table)), lambda row: row.table):
        cells = [row.cells for row in group]
        columns = list(dict.fromkeys(name for row in cells for name in row))
        body = [columns, ["---"] * len(columns), *([cell(row.get(name)) for name in columns] for row in cells)]
        lines += ["", f"**{title}**", "", *(f"| {' | '.join(line)} |" for line in body)]
    return "\n".join(lines)


def processor() -> str:
    """A virtual machine may give only the family's name, so the widest vector instructions are named too."""
    fields = dict(re.findall(r"(?m)^(model name|flags)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    return f"{fields['model name']} ({'AVX-512' if 'avx512f' in fields['flags'] else 'AVX2'})"


def main() -> None:
    topics = re.findall(r"<!-- ([\w.]+) -->", PAGE.read_text())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"default: all of {', '.join(topics)}")
    named = parser.parse_args().topics or topics
    chosen = [topic for name in named for topic in topics if name in (topic, topic.split(".")[0])]
    if unknown := set(named) - {*topics, *(topic.split(".")[0] for topic in topics)}:
        parser.error(f"no such topic: {', '.join(unknown)}")
    sys.path.insert(0, str(ROOT))
    warnings.filterwarnings("ignore", "the features are badly scaled")
    for topic in chosen:
        text = tables(import_module(f"tools.benchmarks.{topic}").run()) + f"\n\nProcessor: {processor()}."
        print(text, flush=True)
        if import_module("tools.benchmarks.harness").SCALE == 1:
            before, rest = PAGE.read_text().split(f"<!-- {topic} -->")
            after = rest[rest.index(f"<!-- /{topic} -->") :]
            PAGE.write_text(f"{before}<!-- {topic} -->\n{text}\n\n{after}")


if __name__ == "__main__":
    main()
