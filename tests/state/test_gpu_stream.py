"""The GPUs' random stream before CUDA has started, which needs no GPU. test_cuda.py has the rest."""

import pytest
import torch

from nb_durable.state.process import Process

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
