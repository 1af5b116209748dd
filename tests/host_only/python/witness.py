"""Prints the stack of each of its calls to usleep, as Python sees it."""

import ctypes
import json
import sys
import threading

from constructs import stack_from, visit_all

# The second keeps the GIL during a call.
LIBRARIES = [ctypes.CDLL(None), ctypes.PyDLL(None)]
turn = threading.Lock()
stacks = []


def sleep_time():
    stacks.append(stack_from(sys._getframe(1)))
    return 300


def probe():
    with turn:
        return LIBRARIES[len(stacks) % 2].usleep(sleep_time())


def visit_new_code(number):
    """It is freed at once, so the next gets its address. Some has lines far apart."""
    source = "def made{}(probe):\n  x = 1{}\n  probe()\n".format(number % 7, "\n" * (number % 3 * 200))
    scope = {}
    exec(compile(source, f"made{number % 5}.py", "exec"), scope)
    scope.pop(f"made{number % 7}")(probe)


def work():
    for number in range(20):
        visit_all(probe)
        visit_new_code(number)


threads = [threading.Thread(target=work) for _ in range(2)]
for thread in threads:
    thread.start()
work()
for thread in threads:
    thread.join()
print(json.dumps(stacks))
