import numpy as np

from saecon_jax.optimization.sampling import split_dev

GROUPS = np.repeat(np.arange(150), 2)
LABELS = np.where(GROUPS < 50, 0, 1)


def split_groups(seed):
    return split_dev(GROUPS.tolist(), LABELS.tolist(), 0.2, seed)


def test_dev_split_is_stratified():
    assert np.bincount(LABELS[split_groups(0)]).tolist() == [20, 40]


def test_dev_split_divides_no_group():
    is_dev = split_groups(0)
    assert set(GROUPS[is_dev]) & set(GROUPS[~is_dev]) == set()


def test_dev_split_is_determined_by_the_seed():
    first, repeated, other = (split_groups(seed).tolist() for seed in (0, 0, 1))
    assert repeated == first
    assert other != first
