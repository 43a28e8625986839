import numpy as np
import pytest

from ecgclip_core.training.collapse import has_collapsed

CHANCE = np.log(24)


def history(losses):
    return [{"train_loss": float(loss), "embedding_spread": 0.5} for loss in losses]


@pytest.mark.parametrize("seed", range(20))
def test_noise_hides_no_flat_loss_and_makes_none(seed):
    rng = np.random.default_rng(seed)
    epochs = rng.integers(3, 50)
    flat = CHANCE + rng.normal(0, 0.005, epochs)
    assert has_collapsed(history(flat), 1, CHANCE)
    assert has_collapsed(history([CHANCE + 1, *flat]), 1, CHANCE)
    assert not has_collapsed(history(flat - np.linspace(0, 0.5, epochs)), 1, CHANCE)


def test_a_fine_tuned_model_need_not_improve():
    assert not has_collapsed(history([1.0, 1.0, 1.001]), 1, CHANCE, began_trained=True)
