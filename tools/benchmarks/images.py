"""All of Fashion-MNIST, beside scikit-learn-intelex."""

from functools import partial

import numpy as np
from sklearnex import svm

import streamsvm
from tools.benchmarks.cases import fashion
from tools.benchmarks.harness import SCALE, Row, timed


def run() -> list[Row]:
    (X, y), (test, truth), rows = fashion("train", int(60_000 * SCALE)), fashion("t10k", 10_000), []
    noise = np.random.default_rng(0).normal(scale=1e-3, size=X.shape)
    for name, pixels in (("8-bit pixels", X), ("with a little noise, so that they are no integers", X + noise)):
        pixels = pixels.astype(np.float32)
        streamsvm.SVC(C=10).fit(pixels[:4000], y[:4000] > 4)  # compiles
        (seconds, ours), (peer_seconds, peer) = (
            timed(partial(model.fit, pixels, y)) for model in (streamsvm.SVC(C=10), svm.SVC(C=10, cache_size=2000))
        )
        cells = {"rows": name, "streamsvm, s": seconds, "intelex, s": peer_seconds, "× intelex": peer_seconds / seconds}
        cells |= {"accuracy": f"{ours.score(test, truth):.2%}", "intelex's": f"{peer.score(test, truth):.2%}"}
        rows.append(Row("All of Fashion-MNIST, ten classes", cells))
    return rows
