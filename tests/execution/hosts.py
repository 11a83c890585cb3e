"""What runs on each host of `test_separate_hosts.py`: `python -m tests.execution.hosts ROLE [ARGUMENT]`."""

import asyncio
import contextlib
import io
import json
import os
import sys
from pathlib import Path

ADDRESSES = {name: f"10.213.0.{number}" for number, name in enumerate(("driver", "scheduler", "one", "two"), 1)}
SCHEDULER, STORE_PORT = f"tcp://{ADDRESSES['scheduler']}:8786", 9000
PHASES = "read", "encode", "metric", "cells", "save", "predict", "apply"


def scheduler():
    """The store is on this host too."""
    from distributed import Scheduler
    from moto.server import ThreadedMotoServer

    async def serve():
        async with Scheduler(host=ADDRESSES["scheduler"], port=8786, dashboard_address="127.0.0.1:0") as own:
            await own.finished()

    ThreadedMotoServer(ADDRESSES["scheduler"], STORE_PORT, verbose=False).start()
    asyncio.run(serve())


def worker(name):
    """One that is killed is followed at once by another."""
    from distributed import Worker

    import streamsvm.cli.prediction_folder
    import streamsvm.conversion.on_workers
    import streamsvm.estimators.automatic  # noqa: F401

    async def serve():
        options = {"nthreads": 1, "memory_limit": "2GB", "host": ADDRESSES[name], "dashboard_address": "127.0.0.1:0"}
        async with Worker(SCHEDULER, **options) as own:
            await own.finished()

    while os.fork():
        os.wait()
    asyncio.run(serve())


def driver(traces):
    """Prints what the commands report, and how far their predictions are from those of one machine."""
    import fsspec
    import pandas as pd
    from distributed import Client

    import streamsvm
    from streamsvm.cli.main import main
    from tests.execution.brief import Briefly, briefly, in_parts
    from tests.execution.processes import Saboteur
    from tests.execution.test_staged_cluster import in_classes, orders

    def reported(*arguments):
        with contextlib.redirect_stdout(text := io.StringIO()):
            assert not main([*arguments, "--scheduler", SCHEDULER, "--json"])
        return json.loads(text.getvalue())

    with Client(SCHEDULER, timeout=100, set_as_default=False) as client, briefly(), in_parts():
        client.wait_for_workers(2)
        (store := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("bucket")
        table = in_classes(orders(5400), 1.4)
        for number, name in enumerate(["old"] * 5 + ["new"]):
            store.pipe(
                f"bucket/{name}/{number}.parquet", table[900 * number : 900 * number + 900].to_parquet(index=False)
            )
        client.register_plugin(Briefly())
        for phase in PHASES:
            client.register_plugin(Saboteur(phase, Path(traces, phase)), name=phase)
        reported("tune", "s3://bucket/old", "s3://bucket/model/", "--label", "size", "--id", "name")
        found = reported("predict", "s3://bucket/new", "s3://bucket/model/", "s3://bucket/out/")
        scores = reported("evaluate", "s3://bucket/new", "s3://bucket/model/")
        written = pd.concat(pd.read_csv(f"s3://{path}") for path in sorted(store.glob("bucket/out/part-*")))
        chances = streamsvm.AutoSVC(id="name").fit(table[:4500], "size").predict_proba(table[4500:])
    found |= {"evaluated": scores["accuracy"], "has_ids": written["name"].tolist() == table["name"][4500:].tolist()}
    print(json.dumps(found | {"distance": abs(written.filter(like="probability").to_numpy() - chances).max()}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
