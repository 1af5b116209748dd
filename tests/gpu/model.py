"""Trains a small transformer. Usage: model.py plain|profiled|listed STEPS

Prints JSON: the last loss, the median seconds for a step, and with `listed` the kernels that torch.profiler saw. The
measured steps are inside the NVTX range `steps`. It does all that again for each line of its input.
"""

import contextlib
import json
import statistics
import sys
import time

import torch

torch.manual_seed(1)
layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, dropout=0.0, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda()
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
given, wanted = torch.randn(2, 16, 64, 512, device="cuda")


def train(steps):
    durations = []
    for _ in range(steps):
        began = time.perf_counter()
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(given), wanted)
        loss.backward()
        optimiser.step()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - began)
    return loss, statistics.median(durations)


def measure(how, steps):
    with torch.profiler.profile() if how != "plain" else contextlib.nullcontext() as profile:
        torch.cuda.nvtx.range_push("steps")
        loss, seconds = train(steps)
        torch.cuda.nvtx.range_pop()
    kernels = [
        (event.name, event.device_time_total * 1000)
        for event in (profile.events() if how == "listed" else [])
        if event.device_type == torch.autograd.DeviceType.CUDA
        and not event.is_user_annotation
        and not event.name.startswith(("Memcpy", "Memset"))
    ]
    print(json.dumps({"loss": loss.item(), "seconds": seconds, "kernels": kernels}), flush=True)


train(5)
measure(sys.argv[1], int(sys.argv[2]))
for _ in sys.stdin:
    measure(sys.argv[1], int(sys.argv[2]))
