import contextlib
import errno
import json
import os
import signal
import threading
import time

import pytest
import torch
import torch.distributed as distributed
from safetensors.torch import save_file

from ecgclip_core.errors import PausedError
from ecgclip_core.training import checkpoints as module
from ecgclip_core.training.checkpoints import Checkpoints
from ecgclip_core.training.loop import fit
from orchestrator.engine.folder import Folder
from sweeps.presets import DEMO
from tests.core.training.tasks import CPU, EveryMeeting, settings, task_of

# With BatchNorm, dropout and random crops, in epochs of four steps.
CHANGES, TRAINING = {"input": "Waveform", "encoder": DEMO.resnet1d, "crop_s": 2.5}, settings(batch_size=8)


class UnpluggedError(Exception):
    pass


def ending(state):
    return state.model.state_dict(), [(epoch["train_loss"], epoch["score"]) for epoch in state.history]


def assert_same_bits(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def unplugged_after(step, folder, training=TRAINING):
    def unplug(progress):
        if round(progress.share * 4 * training.epochs) == step:
            raise UnpluggedError

    with pytest.raises(UnpluggedError):
        fit(task_of(CHANGES), training, CPU, EveryMeeting(Folder.at(folder), 0), unplug)


def resumed(folder, training=TRAINING):
    """Also the first step that it takes."""
    shares = []
    state = fit(task_of(CHANGES), training, CPU, Checkpoints(Folder.at(folder)), lambda at: shares.append(at.share))
    return ending(state), round(shares[0] * 4 * training.epochs)


@pytest.fixture(scope="module")
def undisturbed():
    return ending(fit(task_of(CHANGES), TRAINING, CPU))


@pytest.mark.parametrize(("step", "first"), [(1, 2), (4, 4), (6, 7), (11, 12), (12, 12)])
def test_stopped_after_any_step_it_ends_with_the_same_bits(tmp_path, undisturbed, step, first):
    unplugged_after(step, tmp_path)
    found, began = resumed(tmp_path)
    assert_same_bits(found, undisturbed)
    assert began == first  # after an epoch's last step, its validation comes first
    assert len(os.listdir(tmp_path)) <= 2


@pytest.mark.parametrize("changes", [{"epochs": 1}, {"accumulate": 2, "clip_norm": 0.5}])
def test_so_does_a_job_of_one_epoch_and_one_that_accumulates(tmp_path, changes):
    training = TRAINING.changed(changes)
    unplugged_after(2, tmp_path, training)
    assert_same_bits(resumed(tmp_path, training), (ending(fit(task_of(CHANGES), training, CPU)), 3))


def test_a_damaged_checkpoint_costs_one_interval(tmp_path, undisturbed):
    unplugged_after(7, tmp_path)
    last = max(tmp_path.iterdir())
    last.write_bytes(last.read_bytes()[:-100])
    assert_same_bits(resumed(tmp_path), (undisturbed, 7))


def test_a_checkpoint_of_format_1_resumes(tmp_path, undisturbed):
    """It is named for its epoch, and has neither random states nor, where they are the current ones, best weights."""

    class Format1(EveryMeeting):
        def save(self, state):
            if (len(state.history), state.epoch.losses) == (1, []):
                tensors = {
                    name: one.contiguous() for name, one in module._tensors(state, []).items() if "best/" not in name
                }
                history = [{key: value for key, value in state.history[0].items() if key != "checkpoint_seconds"}]
                facts = bytearray(json.dumps({"history": history, "scaler": {}}).encode())
                save_file(
                    tensors | {"facts": torch.frombuffer(facts, dtype=torch.uint8)},
                    tmp_path / "epoch-00001.safetensors",
                )

    fit(task_of(CHANGES), TRAINING, CPU, Format1(Folder.at(tmp_path), 0))
    assert_same_bits(resumed(tmp_path), (undisturbed, 5))


def test_a_pause_keeps_every_step_although_no_checkpoint_was_due(tmp_path, undisturbed):
    shares = []
    with pytest.raises(PausedError):
        checkpoints = Checkpoints(Folder.at(tmp_path))
        fit(task_of(CHANGES), TRAINING, CPU, checkpoints, lambda at: shares.append(at.share), lambda: bool(shares))
    found, first = resumed(tmp_path)
    assert_same_bits(found, undisturbed)
    assert first > round(shares[-1] * 12) >= 1
    mask = os.umask(0o022)
    os.umask(mask)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o666 & ~mask}  # a colleague can resume it


class Stalling(Folder):
    released = threading.Event()

    @contextlib.contextmanager
    def writing(self, name):
        assert self.released.wait(60)
        with super().writing(name) as path:
            yield path


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_alter_it(tmp_path, undisturbed):
    def release(progress):
        if progress.share == 1 and progress.epoch_ended:
            Stalling.released.set()

    fit(task_of(CHANGES), TRAINING, CPU, Checkpoints(Stalling(str(tmp_path)), 0), release)
    assert_same_bits(resumed(tmp_path), (undisturbed, 2))


@pytest.mark.parametrize("failures", [module.FAILURES - 1, module.FAILURES])
def test_checkpoints_that_fail_stop_training_only_if_they_keep_failing(tmp_path, failures):
    errors = [OSError(errno.EIO, "the store is away")] * failures

    class Failing(Folder):
        def writing(self, name):
            if errors:
                raise errors.pop()
            return super().writing(name)

    with pytest.raises(OSError, match="away") if failures == module.FAILURES else contextlib.nullcontext():
        fit(task_of(CHANGES), TRAINING, CPU, EveryMeeting(Failing(str(tmp_path)), 0))
    assert bool(os.listdir(tmp_path)) == (failures < module.FAILURES)


def test_slow_checkpoints_are_counted_and_all_but_the_first_put_the_next_one_off(tmp_path, monkeypatch):
    copy = module.copy_to_host
    monkeypatch.setattr(module, "copy_to_host", lambda *arguments: time.sleep(0.3) or copy(*arguments))
    monkeypatch.setattr(module, "SHORTEST_S", 0)
    monkeypatch.setattr(module, "COPIED_BYTES_PER_S", 1e30)
    checkpoints = Checkpoints(Folder.at(tmp_path))
    state = fit(task_of(CHANGES), TRAINING, CPU, checkpoints)
    assert len(os.listdir(tmp_path)) == 2 and checkpoints.interval_s >= 30
    assert state.seconds() > state.checkpoint_seconds() >= 0.6


def one_of_two(rank, folder, name, killed_at):
    distributed.init_process_group("gloo", f"file://{folder}/rendezvous-{name}-{killed_at}", rank=rank, world_size=2)
    checkpoints, shares = EveryMeeting(Folder.at(folder / name), 0), []

    def watch(progress):
        shares.append(round(progress.share * 12))
        if rank == 0 and shares[-1] == killed_at:
            checkpoints.finish()
            os.kill(os.getpid(), signal.SIGKILL)

    state = fit(task_of(CHANGES), TRAINING.changed({"workers": 2}), CPU, checkpoints, watch)
    torch.save((ending(state), shares[0]), folder / f"{name}-{rank}.pt")


@pytest.mark.slow
def test_two_workers_killed_within_an_epoch_end_with_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(one_of_two, (tmp_path, "whole", None), 2)
    with pytest.raises((torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException)):
        torch.multiprocessing.spawn(one_of_two, (tmp_path, "killed", 6), 2)
    torch.multiprocessing.spawn(one_of_two, (tmp_path, "killed", None), 2)
    for rank in range(2):
        whole, killed = (torch.load(tmp_path / f"{name}-{rank}.pt") for name in ("whole", "killed"))
        assert_same_bits(killed, (whole[0], 7))


def pausing(rank, folder):
    class Slow(Folder):
        def writing(self, name):
            time.sleep(1)
            return super().writing(name)

    distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    with pytest.raises(PausedError):
        checkpoints = Checkpoints(Slow(str(folder / "work")))
        fit(task_of(CHANGES), TRAINING.changed({"workers": 2}), CPU, checkpoints, pause=lambda: rank == 0)
    assert len(list(folder.glob("work/epoch-*"))) == 1


@pytest.mark.slow
def test_no_worker_leaves_a_pause_before_the_checkpoint_is_whole(tmp_path, monkeypatch):
    """Ray Train kills all workers once one has raised."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(pausing, (tmp_path,), 2)
