"""Blocks in three threads, and computes in a fourth, until it is killed."""

import ctypes
import queue
import threading
import time

PR_SET_PTRACER = 0x59616D61
frame_lock = threading.Lock()


def await_frame():
    with frame_lock:  # never got
        pass


def consume(jobs):
    jobs.get()


def parse_rows():
    total = 0
    while True:
        for number in range(100_000):
            total += number
        time.sleep(0.002)


# Yama lets a process choose to be read.
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(-1), 0, 0, 0)
frame_lock.acquire()
threading.Thread(target=await_frame, name="camera").start()
threading.Thread(target=consume, args=(queue.Queue(),), name="consumer").start()
threading.Thread(target=parse_rows, name="parser").start()
open("ready", "w").close()
time.sleep(1000)  # asleep
