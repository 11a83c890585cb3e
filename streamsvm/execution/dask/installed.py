"""Whether the scheduler and the workers have the driver's streamsvm. A task would end a worker that lacks it."""

from collections.abc import Callable
from typing import Any

import streamsvm


class WrongInstallation(ImportError):
    """A process of the cluster lacks streamsvm, or has another version of it."""


def inquiry() -> Callable[[], str | None]:
    """A function that says what is wrong with streamsvm in the process that calls it, or returns None.

    It is local and uses no global name, so Dask sends its code, and it runs where streamsvm is missing.
    """
    ours = streamsvm.__version__

    def fault() -> str | None:
        from importlib import import_module

        try:
            if (theirs := import_module("streamsvm").__version__) != ours:
                return f"has streamsvm {theirs}"
            import_module("streamsvm.execution.dask.worker")
        except Exception as error:  # a broken dependency may raise anything
            return f"cannot import streamsvm ({type(error).__name__}: {error})"
        return None

    return fault


def require_no_faults(role: str, faults: dict[str, str | None]) -> None:
    """`faults` has the answers to the inquiry, by the address of each process with that role."""
    if wrong := sorted(address for address, fault in faults.items() if fault):
        others = f", and {len(wrong) - 1:,} more cannot be used either" * (len(wrong) > 1)
        raise WrongInstallation(
            f"the Dask {role} at {wrong[0]} {faults[wrong[0]]}{others}; the scheduler and every worker need "
            f"streamsvm {streamsvm.__version__}, as the driver has, so install it there and restart them"
        )


def require_installed(client: Any) -> None:
    """Ask the whole cluster, and wait for its answers."""
    require_no_faults("scheduler", {client.scheduler.address: client.run_on_scheduler(inquiry())})
    require_no_faults("worker", client.run(inquiry(), on_error="ignore"))
