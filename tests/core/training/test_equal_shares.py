import numpy as np
import pytest

from ecgclip_core.training.examples import EqualShares


@pytest.mark.parametrize("seed", range(10))
def test_every_record_gives_as_many_examples_however_long_it_is(seed):
    rng = np.random.default_rng(seed)
    counts = np.append(rng.integers(1, 4, 30), 360)  # the last is an hour long
    owners, records = np.repeat(np.arange(31), counts), np.append(np.flatnonzero(rng.random(30) < 0.8), 30)
    shares = EqualShares(owners, records)
    epochs = [shares.windows(rng.permutation(len(shares))) for _ in range(20)]
    for windows in epochs:
        assert np.array_equal(np.sort(owners[windows]), np.repeat(records, len(shares) // len(records)))
    assert len({window for windows in epochs for window in windows if owners[window] == 30}) > 10


def test_records_of_one_length_give_each_window_once():
    assert EqualShares(np.repeat([0, 1, 2], 2), np.array([0, 2])).windows(np.arange(4)).tolist() == [0, 1, 4, 5]
