import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trialwise.compiler.loops.packing import Packing
from trialwise.data import Sequences


@given(
    lengths=st.lists(st.integers(1, 40) | st.integers(250, 600), min_size=1, max_size=20),
    width=st.sampled_from([1, 8, 16]),
    whole_steps=st.sampled_from([1, 2, 16]),
    cutting=st.booleans(),
)
def test_each_sequence_lies_once_and_in_order_along_its_lanes(lengths, width, whole_steps, cutting):
    sequences = Sequences(np.random.default_rng(0).permutation(sum(lengths)), np.r_[0, np.cumsum(lengths)])
    packing = Packing(sequences, width, whole_steps, cutting)
    found = [[] for _ in lengths]
    for owners, top, steps in zip(packing.owner, packing.steps_before, packing.steps, strict=True):
        assert steps % whole_steps == 0
        for lane, owner in enumerate(owners):
            rows = packing.rows[top : top + steps, lane]
            assert set(rows) <= set(list(sequences)[owner])  # padding too, so that its parameters are valid
            found[owner] += rows[packing.present[top : top + steps, lane]].tolist()
    assert found == [rows.tolist() for rows in sequences]


def test_a_lone_long_sequence_is_cut_to_fill_the_lanes():
    assert Packing(Sequences.of_lengths(np.array([1600])), 16, cutting=True).present.shape == (100, 16)
