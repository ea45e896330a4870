"""The GPUs' random stream before CUDA has started, and on stand-ins for two GPUs. test_cuda.py needs a real one."""

import pytest
import torch

from nb_durable.state.process.tracker import Process

KEY = "stream:torch.cuda"


@pytest.fixture
def process():
    torch.seed()
    process = Process(repr)
    yield process
    process.close()
    torch.seed()


def test_each_seed_for_the_gpu_is_another_input(process):
    tokens = [process.token(KEY)]
    for seed, value in (torch.manual_seed, 0), (torch.cuda.manual_seed, 1), (torch.cuda.manual_seed_all, 2):
        seed(value)
        tokens.append(process.token(KEY))
    assert len(set(tokens)) == 4


def test_a_seed_for_the_gpu_leaves_the_cpu_unseeded(process):
    torch.cuda.manual_seed(1)
    assert {"stream:torch", KEY}.intersection(process.seeded_streams()) == {KEY}


def test_a_seed_that_torch_picks_is_no_seed(process):
    torch.manual_seed(0)
    torch.seed()
    assert KEY not in process.seeded_streams()


def test_replaying_a_draw_on_the_cpu_leaves_the_gpu_alone(process):
    torch.manual_seed(0)
    baseline = process.baseline()
    torch.rand(1)
    changes = baseline.changes()
    torch.cuda.manual_seed(1)
    token = process.token(KEY)
    process.apply(changes)
    assert process.token(KEY) == token


def test_a_record_with_one_stream_for_all_devices_seeds_the_gpu(process):
    torch.manual_seed(3)
    token, state = process.token(KEY), process.streams["stream:torch"].state()
    torch.seed()
    process.apply({"stream:torch": {"state": state}})
    assert process.token(KEY) == token


class Philox:
    """What a GPU's generator is to Python: a seed and an offset."""

    def __init__(self):
        self.manual_seed(torch.Generator().seed())

    def manual_seed(self, seed):
        self.position = seed, 0
        return self

    def initial_seed(self):
        return self.position[0]

    def get_offset(self):
        return self.position[1]

    def set_offset(self, offset):
        self.position = self.position[0], offset

    def draw(self):
        self.set_offset(self.get_offset() + 4)
        return self.position


@pytest.fixture
def gpus(monkeypatch):
    generators = Philox(), Philox()
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    for module in torch.cuda, torch.cuda.random:
        monkeypatch.setattr(module, "device_count", lambda: 2)
        monkeypatch.setattr(module, "current_device", lambda: 0)
    return generators


def test_each_of_several_gpus_goes_on_from_its_own_position(process, gpus):
    baseline = process.baseline()
    torch.manual_seed(1)
    torch.cuda.manual_seed(2)
    gpus[0].draw(), gpus[1].draw(), gpus[1].draw()
    changes = baseline.changes()
    torch.seed()
    process.apply(changes)
    assert [each.position for each in gpus] == [(2, 4), (1, 8)]


def test_seeding_one_gpu_leaves_the_others_an_input(process, gpus):
    torch.manual_seed(1)
    baseline = process.baseline()
    torch.cuda.manual_seed(2)
    gpus[1].draw()
    assert KEY in baseline.inputs([])


def test_the_seeds_that_other_gpus_picked_for_themselves_are_no_input(process, gpus):
    tokens = set()
    for _ in range(2):
        torch.seed()
        torch.cuda.manual_seed(2)
        tokens.add(process.token(KEY))
    assert len(tokens) == 1
