"""Makes the automatic model of a few thousand rows take the way of millions, and only seconds."""

from contextlib import ExitStack, contextmanager
from unittest import mock

from distributed import WorkerPlugin


@contextmanager
def briefly():
    from streamsvm.passes import spread_stages
    from streamsvm.trainers.staged import folds, plan

    sizes = {"is_whole": False, "effort": 0.15, "n_centres": 30, "cell_rows": 150, "block_rows": 900, "batch_rows": 96}
    with (
        mock.patch.multiple(plan.Plan, **sizes),
        mock.patch.object(folds, "_DRIVER_ROWS", 0),
        mock.patch.object(spread_stages, "_MOST_SENT_BYTES", 0),
    ):
        yield


def in_parts():
    from streamsvm.trainers.staged import spread

    return mock.patch.object(spread, "MODEL_SHARE", 0)


class Briefly(WorkerPlugin):
    def setup(self, worker):
        self.patches = ExitStack()
        self.patches.enter_context(briefly())

    def teardown(self, worker):
        self.patches.close()
