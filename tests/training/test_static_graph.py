"""What a CUDA graph needs of a step, checked on the CPU: fixed operations, and no value read by the host."""

from collections import defaultdict

import pytest
import torch
from conftest import train_on_tasks
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from promptcl_lib.feed import Batch, Feed
from promptcl_lib.methods.vpt import VPT
from promptcl_lib.registry import METHODS
from promptcl_lib.training.step import TrainingStep

DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []
        self.synchronisations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.operations.append((operation, [a.shape for a in arguments if isinstance(a, torch.Tensor)]))
        if operation is torch.ops.aten.index.Tensor:  # tagged, but only a mask makes its shape depend on data
            is_data_dependent = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        else:
            is_data_dependent = DATA_DEPENDENT_TAGS.intersection(operation.tags)
        if is_data_dependent:
            self.synchronisations.append(str(operation))
        return operation(*arguments, **options or {})


class TransferRecorder(TorchFunctionMode):
    """Records the transfers to the host that dispatch no operation for a CPU tensor."""

    def __init__(self, recorder):
        self.recorder = recorder

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("cpu", "numpy", "tolist"):
            self.recorder.synchronisations.append(function.__name__)
        return function(*arguments, **options or {})


def exclude_from_recording(function):
    def call_function(*arguments):
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return function(*arguments)

    return call_function


@pytest.fixture
def record_steps(make_small_learner, tasks, monkeypatch):
    """A function that trains a method, and returns the recorders of each loop's third and fourth steps."""
    run_step = TrainingStep.__call__
    recorders = defaultdict(list)

    def record_step(step, *arguments):
        recorders[step].append(recorder := OperationRecorder())
        if len(recorders[step]) not in (3, 4):  # the first step creates the optimiser's state
            return run_step(step, *arguments)
        with recorder, TransferRecorder(recorder):
            return run_step(step, *arguments)

    def train_method(method):
        learner = make_small_learner(method, augment=True, cached_queries=False, batch_size=5, epochs=1)
        train_on_tasks(learner, tasks[:2]).prepare_prediction()
        return [steps[2:4] for steps in recorders.values() if len(steps) >= 4]

    monkeypatch.setattr(TrainingStep, "__call__", record_step)
    # Loading a batch reads its row indices, which are on the host on any device.
    monkeypatch.setattr(Feed, "get_cached_rows", exclude_from_recording(Feed.get_cached_rows))
    monkeypatch.setattr(Batch, "sample_views", exclude_from_recording(Batch.sample_views))
    return train_method


@pytest.mark.parametrize("method", [method for method in METHODS if method not in ("lda", "ncm")])
def test_step_is_one_static_graph_without_synchronisation(record_steps, method):
    loops = record_steps(method)
    assert loops
    for first, second in loops:
        assert first.synchronisations == second.synchronisations == []
        assert first.operations
        assert first.operations == second.operations


@pytest.mark.parametrize("read", [bool, torch.Tensor.tolist, torch.nonzero, lambda x: x[x > 0]])
def test_recorder_detects_a_synchronisation(record_steps, read):
    class Synchronising(VPT):
        def task_loss(self, batch, features):
            read(features[0, :1])
            return super().task_loss(batch, features)

    assert [bool(first.synchronisations) for first, _ in record_steps(Synchronising)] == [True, True]
