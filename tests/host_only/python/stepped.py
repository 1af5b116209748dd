"""Has a stack taken after every machine instruction, and prints the stacks that Python itself sees in the same code."""

import ctypes
import json
import sys

from constructs import stack_from, visit_all

stepper = ctypes.PyDLL("./stepper")
stacks = []


def probe():
    return 0


def visit(is_stepped):
    stepper.set_stepping(is_stepped)
    visit_all(probe)
    stepper.set_stepping(0)


# The interpreter rewrites code that has run often.
for is_stepped in [1] + [0] * 200 + [1]:
    visit(is_stepped)
sys.setprofile(lambda frame, *_: stacks.append(stack_from(frame)))
visit(0)
sys.setprofile(None)
print(json.dumps({"stacks": stacks, "steps": stepper.steps_taken()}))
