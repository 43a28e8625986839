"""Runs every model on a fake `cuda:0`, in a process of its own, and prints what went wrong with each as JSON.

Fake tensors have a device and a shape but no values, so there is no backward pass.
"""

import contextlib
import json
import socket
import sys
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as distributed
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.testing._internal.distributed.fake_pg import FakeStore

from benchmarks import untrained_models
from benchmarks.miniatures import miniatures
from ecgclip_core.explain.decoding import Decoder
from ecgclip_core.model.spec import Text
from ecgclip_core.model.text_tower import new_text_tower

CUDA = torch.device("cuda:0")


class Waits(TorchFunctionMode):
    """Notes each call in ecgclip's own code for which the host would wait for the GPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        on_gpu = bool(args) and isinstance(args[0], torch.Tensor) and args[0].is_cuda
        reads = on_gpu and name in ("item", "tolist", "cpu", "__bool__", "__float__", "__int__", "unique", "nonzero")
        if on_gpu and name == "__getitem__":
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            reads = any(isinstance(one, list | np.ndarray) or getattr(one, "is_cpu", False) for one in indices)
        if reads:
            self.note(name)
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_cuda:
            from_host = name in ("to", "cuda") and not on_gpu and not kwargs.get("non_blocking")
            if from_host or (name in ("tensor", "new_tensor", "as_tensor") and not on_gpu) or name == "new_tensor":
                self.note(name)
        return result

    def note(self, name):
        caller = next(frame for frame in reversed(traceback.extract_stack()) if frame.filename != __file__)
        if "ecgclip_core" in caller.filename:
            self.found.append(f"{name} in {Path(caller.filename).name}: {caller.line}")


@contextlib.contextmanager
def on_fake_gpu(model):
    """Parameters that are tied stay so."""
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        moved = {}
        for module in model.modules():
            for held in (module._parameters, module._buffers):
                for name, tensor in held.items():
                    if tensor is not None:
                        fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CUDA)
                        held[name] = moved.setdefault(tensor, fake)
        yield


def trained(miniature, workers):
    task, waits = miniature.task(), Waits()
    if workers > 1:
        distributed.init_process_group("fake", rank=1, world_size=workers, store=FakeStore())
    try:
        with on_fake_gpu(task.model), torch.no_grad():
            for training in (True, False, True):
                task.model.train(training)
                task.batch(np.arange(8), CUDA)  # the first may upload all inputs
                with torch.autocast("cuda", torch.float16, enabled=training), waits:
                    loss = task.model(task.batch(np.arange(8), CUDA), miniature.training.get("accumulate", 1))
                assert (loss.device, loss.shape, loss.dtype) == (CUDA, (), torch.float32)
    finally:
        if workers > 1:
            distributed.destroy_process_group()
    assert not waits.found, waits.found


def used(model, forward):
    with on_fake_gpu(model), torch.no_grad():
        for training in (False, True, False):
            model.train(training)
            assert forward(model).device == CUDA


def paths(folder):
    for name, miniature in miniatures(folder).items():
        for workers in (1, 2):
            yield f"{name}, {workers}", lambda miniature=miniature, workers=workers: trained(miniature, workers)
    frozen = Text(name=folder / "bert", frozen=True, pooling="mean")
    yield "frozen tower", lambda: used(new_text_tower(frozen), lambda tower: tower(["sinus rhythm", "flat t waves"]))
    for make in (untrained_models.multimodal_model, untrained_models.causal_model):
        decoder = Decoder(str(make(folder / make.__name__)), "cpu", {}, dict)
        yield (
            make.__name__,
            lambda decoder=decoder: used(
                decoder.model, lambda model: model(input_ids=torch.ones(2, 5, dtype=torch.long, device=CUDA)).logits
            ),
        )


def main(folder):
    patches = {
        "is_available": lambda: True,
        "get_device_capability": lambda device=None: (7, 5),
        "mem_get_info": lambda *_: (int(sys.argv[2]), 16 << 30),
    }
    found = {}
    with (
        mock.patch.object(socket.socket, "connect", side_effect=OSError("the network is closed")),
        mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
        mock.patch.object(FakeTensorMode, "avoid_device_init", True),
    ):
        for name, path in list(paths(folder)):
            with mock.patch.multiple(torch.cuda, **patches):
                try:
                    path()
                    found[name] = ""
                except Exception:
                    found[name] = traceback.format_exc()[-1800:]
    print(json.dumps(found))


main(Path(sys.argv[1]))
