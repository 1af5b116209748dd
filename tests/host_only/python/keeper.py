"""Holds memory in global variables, which Python frees as it ends."""

frames = []
labels = []


def remember_frames():
    for _ in range(1200):
        frames.append(bytearray(20000))  # large


def remember_labels():
    for number in range(400000):
        labels.append(str(number))


remember_frames()
remember_labels()
