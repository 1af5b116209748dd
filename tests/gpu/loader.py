"""Trains a small network on pictures whose loader has a slow Python transform. Usage: loader.py WORKERS [fixed]

Prints the seconds that the training took.
"""

import sys
import time

import torch


def equalise(picture):
    values = picture.flatten().tolist()
    counts = [0] * 256
    for value in values * (0 if "fixed" in sys.argv else 4):
        counts[int(value * 255)] += 1
    return picture


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return 32 * 140 * max(1, int(sys.argv[1]))

    def __getitem__(self, index):
        return equalise(torch.rand(3, 32, 32)), index % 10


layers = [torch.nn.Conv2d(3, 64, 3), torch.nn.ReLU(), torch.nn.Conv2d(64, 64, 3), torch.nn.Flatten()]
model = torch.nn.Sequential(*layers, torch.nn.Linear(64 * 28 * 28, 10)).cuda()
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)


def train():
    for pictures, labels in torch.utils.data.DataLoader(Pictures(), 32, num_workers=int(sys.argv[1])):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(pictures.cuda()), labels.cuda())
        loss.backward()
        optimiser.step()
        loss.item()


began = time.perf_counter()
train()
print(time.perf_counter() - began)
