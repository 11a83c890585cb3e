"""A learned kernel in a checkpoint's fingerprint, so that a resumed run goes on with the very same kernel."""

import json

from streamsvm.execution.settings import Checkpoint
from streamsvm.kernels import Kernel, Sum
from streamsvm.passes.fingerprint import require_same
from streamsvm.rows.source import RowSource
from streamsvm.storage.checkpoint_file import read_fingerprint
from streamsvm.storage.files.remote import exists

_ENTRY = "the learned kernel"


def kernel_entry(learned: Kernel) -> dict[str, str]:
    """For each part of the kernel, the gamma of each of its leaves; and the weights of a sum."""
    parts, weights = (learned.parts, learned.weights) if isinstance(learned, Sum) else ((learned,), ())
    gammas = [[getattr(leaf, "gamma", None) for leaf in part.leaves()] for part in parts]
    return {_ENTRY: json.dumps({"gammas": gammas, "weights": weights})}


def saved_kernel(checkpoint: Checkpoint, kernel: Kernel, source: RowSource) -> Kernel | None:
    """The user's kernel with what the checkpoint's run has learned, still unscaled. None if there is no such file."""
    if not exists(checkpoint.path):
        return None
    fingerprint = read_fingerprint(checkpoint.path)
    require_same(
        checkpoint.path, fingerprint, checkpoint.parameters | {"the number of features": str(source.n_features)}
    )
    return kernel_in(fingerprint, kernel, source.n_features)


def kernel_in(fingerprint: dict[str, str], kernel: Kernel, n_features: int) -> Kernel | None:
    """The same from a fingerprint. None if that has no learned kernel, or one of another shape."""
    given, parts = kernel.parts if isinstance(kernel, Sum) else (kernel,), []
    saved = json.loads(fingerprint.get(_ENTRY, '{"gammas": []}'))
    widths = {len(gamma) for gammas in saved["gammas"] for gamma in gammas if isinstance(gamma, list)}
    if list(map(len, saved["gammas"])) != [len(part.leaves()) for part in given] or widths - {n_features}:
        return None
    for part, gammas in zip(given, saved["gammas"], strict=True):
        learned = (gamma for leaf, gamma in zip(part.leaves(), gammas, strict=True) if leaf.needs_gamma)
        parts.append(part.fitted(next(learned, None), None))
    return Sum(tuple(parts), saved["weights"]) if isinstance(kernel, Sum) else parts[0]
