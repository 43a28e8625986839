import numpy as np
import pytest
import torch
import torch.distributed as distributed

from ecgclip_core.model.clip import Clip
from ecgclip_core.model.losses.info_nce import InfoNce
from ecgclip_core.model.losses.multi_positive import MultiPositive
from ecgclip_core.model.losses.sigmoid import Sigmoid
from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import new_text_tower
from ecgclip_core.training.contrastive import ContrastiveTask, Pairs
from ecgclip_core.training.examples import Windows
from ecgclip_core.training.loop import DivergedError, fit, learning_rate, new_state
from ecgclip_core.training.settings import Training
from orchestrator.engine.folder import Folder
from sweeps.presets import DEMO

CPU = torch.device("cpu")
WORDS = ["normal", "old inferior infarct", "left bundle branch block with a long tail", "flat t waves"]
NO_DROPOUT = Text(name=None, pooling="mean", options={"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0})


def task_of(changes=None):
    random = np.random.default_rng(0)
    kinds = np.arange(32) % 4
    tiles = random.integers(0, 100, (32, 12, 32, 75), dtype=np.uint8)
    tiles[np.arange(32), kinds * 3] += 150
    pairs = Pairs(Windows([tiles[:10], tiles[10:]], np.arange(32)), [WORDS[kind] for kind in kinds])
    recipe = DEMO.recipe.changed(changes or {})
    spec = recipe.spec()
    torch.manual_seed(0)
    text = new_text_tower(spec.text)
    clip = Clip(spec, text.width, pretrained=False)
    clip.text_tower = text
    return ContrastiveTask(clip, recipe.loss, pairs, pairs)


def settings(**changes):
    return Training(**{"device": "cpu", "workers": 1, "epochs": 3, "batch_size": 16, "learning_rate": 3e-3} | changes)


def same_weights(first, second):
    return all(torch.equal(value, second.model.state_dict()[name]) for name, value in first.model.state_dict().items())


def test_info_nce_is_the_mean_of_two_cross_entropies():
    ecgs, texts = torch.nn.functional.normalize(torch.randn(2, 6, 4, generator=torch.manual_seed(1)), dim=-1)
    logits, cross_entropy = 9 * ecgs @ texts.T, torch.nn.functional.cross_entropy
    expected = (cross_entropy(logits, torch.arange(6)) + cross_entropy(logits.T, torch.arange(6))) / 2
    assert InfoNce()(ecgs, texts, torch.tensor(9.0)) == pytest.approx(expected.item())


def test_with_distinct_texts_the_multi_positive_loss_is_info_nce_and_the_sigmoid_loss_is_worked_by_hand():
    ecgs, texts = torch.randn(2, 6, 4, generator=torch.manual_seed(1))
    assert MultiPositive().of_matches(ecgs @ texts.T, torch.eye(6), "abcdef") == pytest.approx(
        InfoNce()(ecgs, texts, 1).item()
    )
    loss = Sigmoid(bias=-1).of_matches(torch.tensor([[1.0, 1 + np.log(3)]]), torch.tensor([[1.0, 0.0]]), "ab")
    assert loss == pytest.approx(np.log(2) + np.log(4))


def test_scoring_averages_crops_that_cover_the_window():
    clip = task_of({"input": "Waveform", "encoder": DEMO.resnet1d, "crop_s": 2.5}).clip.eval()
    signal = torch.randn(2, 12, 1000, generator=torch.manual_seed(0))
    crops = [clip.ecg_head(clip.ecg_tower(signal[..., start : start + 250])) for start in (0, 188, 375, 562, 750)]
    expected = torch.nn.functional.normalize(sum(torch.nn.functional.normalize(crop) for crop in crops))
    torch.testing.assert_close(clip.embed_ecgs(signal), expected)


def gradients(rank=0, count=1, folder=None):
    if count > 1:
        distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=count)
    found = {}
    for loss in ("InfoNce", "MultiPositive", "Sigmoid"):
        task = task_of({"encoder": DEMO.vit, "text": NO_DROPOUT, "loss": loss})
        model = torch.nn.parallel.DistributedDataParallel(task.model) if count > 1 else task.model
        model(task.batch(np.arange(3, 19).reshape(count, -1)[rank], np.random.default_rng(0))).backward()
        found |= {f"{loss} {name}": parameter.grad for name, parameter in task.model.named_parameters()}
    if count > 1:
        torch.save(found, f"{folder}/{rank}.pt")
        distributed.destroy_process_group()
    return found


@pytest.mark.slow
def test_two_workers_give_the_gradients_of_one_on_the_same_global_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(gradients, (2, tmp_path), 2)
    alone = gradients()
    assert alone["InfoNce clip.log_scale"].abs() > 1e-3
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-3, atol=1e-5)


class UnpluggedError(Exception):
    pass


@pytest.mark.parametrize("damaged", [False, True])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, damaged):
    whole, resumed, shelf, shares = task_of(), task_of(), Folder.at(tmp_path), []
    fit(whole, settings(), CPU)

    def unplug(progress):
        if progress.share > 0.7:
            raise UnpluggedError

    with pytest.raises(UnpluggedError):
        fit(task_of(), settings(), CPU, shelf, unplug)
    if damaged:
        last = tmp_path / "epoch-00002.safetensors"
        last.write_bytes(last.read_bytes()[:-100])
    fit(resumed, settings(), CPU, shelf, lambda progress: shares.append(progress.share))
    assert same_weights(whole, resumed)
    assert shares[0] == pytest.approx(3 / 6 if damaged else 5 / 6)
    assert shelf.names() == ["epoch-00002.safetensors", "epoch-00003.safetensors"]


def test_the_best_epoch_is_kept_even_across_a_resume(tmp_path):
    task, seen, scores = task_of(), [], iter([0.1, 0.9, 0.5])

    def validate():
        seen.append(task.clip.log_scale.item())
        return {"score": next(scores)}

    task.validate = validate
    assert fit(task, settings(), CPU, Folder.at(tmp_path)).best_epoch() == 2
    again = task_of()
    fit(again, settings(), CPU, Folder.at(tmp_path))
    assert task.clip.log_scale.item() == again.clip.log_scale.item() == seen[1] != seen[2]


def test_gradient_checkpointing_changes_no_weight():
    first, second = (task_of({"encoder": DEMO.vit}) for _ in range(2))
    fit(first, settings(epochs=1), CPU)
    fit(second, settings(epochs=1, gradient_checkpointing=True), CPU)
    assert (
        second.clip.ecg_tower.backbone.grad_checkpointing
        and second.clip.text_tower.transformer.is_activation_checkpointing
    )
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict())


def test_a_nan_loss_stops_training():
    task = task_of()
    task.clip.ecg_head.weight.data[0, 0] = float("nan")
    with pytest.raises(DivergedError, match="nan at step 1"):
        fit(task, settings(), CPU)


def test_the_rate_warms_up_then_follows_a_cosine():
    rates = [learning_rate(settings(learning_rate=1), step, 100) for step in (0, 9, 10, 55, 99)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0], abs=1e-3)


def test_biases_norms_and_the_temperature_do_not_decay():
    task = task_of()
    decayed = {
        id(p)
        for group in new_state(task.model, settings(), CPU).optimizer.param_groups
        if group["weight_decay"]
        for p in group["params"]
    }
    names = {name for name, parameter in task.model.named_parameters() if id(parameter) in decayed}
    assert "clip.ecg_head.weight" in names
    assert not [name for name in names if any(word in name for word in ("bias", "LayerNorm", ".bn", "log_scale"))]


def test_a_text_that_is_no_standard_finding_weighs_less():
    loss = Sigmoid(bias=0, other_weight=0.1).of_matches(torch.zeros(1, 2), torch.ones(1, 2), ["normal ecg", "probably"])
    assert loss == pytest.approx(1.1 * np.log(2))
