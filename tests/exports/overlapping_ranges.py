"""Ranges that overlap without nesting, which the page must not take for parents and children."""

import threading

import nvtx


def nap():
    # Its time is spent in a library's frames.
    threading.Event().wait(0.01)


prefetch = nvtx.start_range("prefetch")
nap()
nvtx.push_range("foreign", domain="library")
nap()
with nvtx.annotate("parent"):
    nap()
    nvtx.end_range(prefetch)
    nvtx.pop_range(domain="library")
    nap()
    nvtx.mark("checkpoint")
    with nvtx.annotate("child"):
        nap()
        with nvtx.annotate("grandchild"):
            nap()
