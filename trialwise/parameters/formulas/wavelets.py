"""The steps of a random walk in the Haar basis.

The basis is orthonormal, so the prior stays independent Normals; and the data inform the few coarse wavelets and
leave the many fine ones alone, so the posterior is nearly independent too.
"""

from typing import Any

import numpy as np
from scipy import sparse

from trialwise.data import Sequences


def haar_basis(sequences: Sequences, table_rows: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """The matrix (table rows, wavelets), and each wavelet's sequence and the number of trials that it spans."""
    low, high, owner = sequences.starts[:-1], sequences.starts[1:], np.arange(len(sequences))
    # Each wavelet is one value from low to middle and another from middle to high. The first of a sequence is flat.
    levels = [(owner, low, high, high, 1 / np.sqrt(high - low), np.zeros(len(low)))]
    while (wide := high - low > 1).any():
        owner, low, high = owner[wide], low[wide], high[wide]
        middle = (low + high) // 2
        left, right, both = middle - low, high - middle, high - low
        levels.append((owner, low, middle, high, np.sqrt(right / left / both), -np.sqrt(left / right / both)))
        owner, low, high = np.tile(owner, 2), np.concatenate([low, middle]), np.concatenate([middle, high])
    parts = [np.concatenate(each) for each in zip(*levels, strict=True)]
    owner, low, middle, high, before, after = (each[np.argsort(parts[0], kind="stable")] for each in parts)
    spans = high - low
    wavelet = np.repeat(np.arange(len(low)), spans)
    position = np.arange(spans.sum()) + (low - np.cumsum(spans) + spans)[wavelet]
    values = np.where(position < middle[wavelet], before[wavelet], after[wavelet])
    return sparse.csr_array((values, (sequences.rows[position], wavelet)), shape=(table_rows, len(low))), owner, spans
