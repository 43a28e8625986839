import numpy as np
import pytest
import torch
import torch.distributed as distributed

from ecgclip_core.model.losses.info_nce import InfoNce
from ecgclip_core.model.losses.multi_positive import MultiPositive
from ecgclip_core.model.losses.sigmoid import Sigmoid
from ecgclip_core.training.accumulation import in_parts
from ecgclip_core.training.checkpoints import Checkpoints
from ecgclip_core.training.loop import DivergedError, across_workers, fit, learning_rate, train_step
from ecgclip_core.training.state import new_state
from orchestrator.engine.folder import Folder
from sweeps.presets import DEMO
from tests.core.training.tasks import CPU, NO_DROPOUT, WORDS, EveryMeeting, settings, task_of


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


def gradients(rank=0, count=1, folder=None, parts=1):
    if count > 1:
        distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=count)
    found = {}
    for loss in ("InfoNce", "MultiPositive", "Sigmoid"):
        task = task_of({"encoder": DEMO.vit, "text": NO_DROPOUT, "loss": loss})
        model = across_workers(task.model)
        model(task.batch(np.arange(3, 19), CPU), parts).backward()
        found |= {f"{loss} {name}": parameter.grad for name, parameter in task.model.named_parameters()}
    if count > 1:
        torch.save(found, f"{folder}/{rank}.pt")
        distributed.destroy_process_group()
    return found


@pytest.mark.parametrize("parts", [2, 3, 16])
def test_accumulated_gradients_are_those_of_the_whole_batch(parts):
    torch.testing.assert_close(gradients(parts=parts), gradients(), rtol=1e-3, atol=1e-5)


def test_accumulation_holds_the_activations_of_one_part():
    def saved_bytes(parts):
        task, sizes = task_of(), []
        with torch.autograd.graph.saved_tensors_hooks(lambda one: sizes.append(one.nbytes) or one, lambda one: one):
            task.model(task.batch(np.arange(32), CPU), parts)
        return sum(sizes)

    assert saved_bytes(4) < 0.3 * saved_bytes(1)


def test_a_part_is_computed_again_with_its_dropout_and_counts_once_in_batch_norm():
    def step(join):
        torch.manual_seed(0)
        model, inputs = (
            torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.BatchNorm1d(7), torch.nn.Dropout()),
            torch.randn(12, 5),
        )
        join(model, lambda part: model(inputs[part])).square().logsumexp(0).sum().backward()
        return [parameter.grad for parameter in model.parameters()], model.state_dict(), torch.get_rng_state()

    held = step(lambda model, compute: torch.cat([compute(slice(start, start + 4)) for start in (0, 4, 8)]))
    torch.testing.assert_close(step(lambda model, compute: in_parts(model, compute, 12, 3)), held)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_gradients_are_clipped_at_their_true_scale(precision):
    task = task_of({"input": "Waveform", "encoder": DEMO.resnet1d})
    training = settings(device="gpu", precision=precision, clip_norm=0.01)
    state = new_state(task.model, training, CPU)
    state.scaler = torch.amp.GradScaler("cpu", 64, enabled=precision == "fp16")
    train_step(task.model, task.batch(np.arange(4), CPU), state, training)
    assert torch.nn.utils.get_total_norm([one.grad for one in state.parameters()]) == pytest.approx(0.01, rel=1e-3)


def test_max_steps_ends_within_an_epoch_with_the_schedule_run_out():
    shares = []
    state = fit(
        task_of(), settings(batch_size=8, max_steps=6), CPU, watch=lambda progress: shares.append(progress.share)
    )
    assert [epoch["epoch"] for epoch in state.history] == [1, 2] and shares[-1] == 1
    assert {int(moments["step"]) for moments in state.optimizer.state.values()} == {6}
    assert state.optimizer.param_groups[0]["lr"] == learning_rate(settings(), 5, 6)
    assert "6 steps or 3 epochs, whichever is shorter" in settings(max_steps=6).describe()


def test_each_text_is_tokenised_once_for_training(monkeypatch):
    task, seen = task_of(), []
    tower, tokens = task.clip.text_tower, task.clip.text_tower.tokens
    monkeypatch.setattr(tower, "tokens", lambda texts: (tower.training and seen.extend(texts)) or tokens(texts))
    fit(task, settings(), CPU)
    assert sorted(seen) == sorted(WORDS)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [1, 2])
def test_two_workers_give_the_gradients_of_one_on_the_same_global_batch(tmp_path, monkeypatch, parts):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(gradients, (2, tmp_path, parts), 2)
    alone = gradients()
    assert alone["InfoNce clip.log_scale"].abs() > 1e-3
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-3, atol=1e-5)


def test_the_best_epoch_is_kept_even_across_a_resume(tmp_path):
    task, seen, scores = task_of(), [], iter([0.1, 0.9, 0.5])

    def validate():
        seen.append(task.clip.log_scale.item())
        return {"score": next(scores)}

    task.validate = validate
    assert fit(task, settings(), CPU, EveryMeeting(Folder.at(tmp_path), 0)).best_epoch() == 2
    again = task_of()
    again.validate = lambda: {"score": 0.5}
    fit(again, settings(), CPU, Checkpoints(Folder.at(tmp_path)))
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
