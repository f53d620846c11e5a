"""A DQN whose update takes long on the device and no time on the CPU, and its diagnosis."""

import sys
from pathlib import Path

from support import cli, summary

TRAINER = """\
import gymnasium, torch
from device import busy_for, read
torch.set_num_threads(1)
env, net = gymnasium.make("CartPole-v1"), torch.nn.Linear(4, 2)
sgd, batch = torch.optim.SGD(net.parameters(), 1e-3), torch.zeros(32, 4)
seen, _ = env.reset()
while True:
    action = net(torch.as_tensor(seen)).argmax()
    busy_for({acting_sec})
    action = read(action)
    seen, _, fell, cut, _ = env.step(action)
    if fell or cut:
        seen, _ = env.reset()
    net(batch).square().mean().backward()
    busy_for({update_sec})
    sgd.step()
"""
READING_LINE = 10

# It has a stream's order, and the parts of torch.cuda that a diagnosis calls.
SIMULATED = """\
import time, warnings
import torch
empty_at, mode = 0.0, [0]
def busy_for(seconds):
    global empty_at
    empty_at = max(empty_at, time.perf_counter()) + seconds
def synchronize(device=None):
    time.sleep(max(empty_at - time.perf_counter(), 0))
def read(tensor):
    time.sleep(max(empty_at - time.perf_counter(), 0))
    if mode[0] == "warn": warnings.warn("called a synchronizing CUDA operation (in C++)")
    return int(tensor)
vars(torch.cuda).update(
    is_initialized=lambda: True, device_count=lambda: 1, memory_allocated=lambda n: 512,
    synchronize=synchronize, get_sync_debug_mode=lambda: mode[0],
    set_sync_debug_mode=lambda new: mode.__setitem__(0, new),
)
"""
REAL = """\
import torch
one = torch.ones((), device="cuda")
def busy_for(seconds):
    torch.cuda._sleep(int(seconds * 1.5e9))  # cycles
def read(tensor):
    one.item()
    return int(tensor)
"""


def diagnosed(device, acting_sec, update_sec):
    """The summary. The device is a library, so that its lines are not the user's."""
    Path("site-packages").mkdir()
    Path("site-packages/device.py").write_text(device)
    source = TRAINER.format(acting_sec=acting_sec, update_sec=update_sec)
    Path("train.py").write_text(
        f"import sys; sys.path.append(sys.path[0] + '/site-packages'); {source}"
    )
    done = cli("diagnose", "--out", "out", "--time", 3, "--", sys.executable, "train.py")
    assert done.returncode == 0, done.stderr
    assert "synchronizing" not in "".join(own.read_text() for own in Path("out").rglob("*.log"))
    return summary("out")
