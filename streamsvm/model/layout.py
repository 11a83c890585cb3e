"""How LIBSVM, and so scikit-learn, lays out a model's numbers."""

import math

import numpy as np

from streamsvm.model.model import pair_layout


class Layout:
    """Where LIBSVM's numbers are among a model's outputs.

    LIBSVM takes the classes in `order`. A pair's value is positive for the earlier of the two, and a vector has
    a coefficient for each class but its own. Without classes, a model is laid out as one pair.
    """

    def __init__(self, order: np.ndarray | None) -> None:
        self.order = np.array([1, 0]) if order is None else order
        outputs, signs, rivals = pair_layout(math.comb(len(self.order), 2))
        own, other = self.order[:, None], self.order[rivals]
        in_ours = own, other - (other > own)  # where each of LIBSVM's [class, rival] entries is in our tables
        self.class_outputs = outputs[in_ours]
        # Our binary output is positive for the later class, and every other output for the earlier one.
        self.class_signs = signs * signs[in_ours] * (-1 if len(self.order) == 2 else 1)
        self.pair_outputs, self.pair_signs = self.class_outputs[signs > 0], self.class_signs[signs > 0]
