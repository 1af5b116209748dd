"""Calls a function from inside each kind of frame that the interpreter has, and tells the stack as Python sees it."""

import functools


def stack_from(frame):
    frames = []
    while frame:
        code = frame.f_code
        frames.append([getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return frames


class Sensor:
    def __init__(self, probe):
        self.probe = probe
        probe()

    @property
    def température(self):
        return self.probe()

    def __enter__(self):
        self.probe()

    def __exit__(self, *details):
        self.probe()

    def __add__(self, other):
        return self.probe()


def readings(probe):
    yield probe()
    yield from map(
        lambda _: probe(),
        "ab",
    )


async def 読む(probe):
    return probe()


async def poll(probe):
    await 読む(probe)


def descend(depth, probe):
    if depth == 0:
        return probe()
    return descend(depth - 1, probe)


def visit_all(probe):
    sensor = Sensor(probe)
    with sensor:
        sensor.température + (sensor + 1)
    for _ in readings(probe):
        probe()
    sum(probe() for _ in readings(probe))
    functools.reduce(lambda *_: probe(), [1, 2])
    try:
        poll(probe).send(None)
    except StopIteration:
        probe()
    finally:
        descend(4, probe)
