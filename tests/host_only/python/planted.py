"""Usage: planted.py SCENE. Each scene has one problem, on the line with its name in a comment."""

import os
import sys
import threading
import time


def in_threads(*jobs):
    threads = [threading.Thread(target=job, name=name) for name, job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def for_cpu_seconds(seconds, job):
    """The work is the same on a fast machine and on a slow one."""
    end = time.process_time() + seconds
    while time.process_time() < end:
        job()


def checksum(count=100000):
    total = 0
    for number in range(count):
        total = (total * 31 + number * number % 7 + number // 3) % 1000003  # checksum
    return total


def encode():
    import json

    json.dumps([{"id": 1.5}] * 2000, indent=1, default=str)  # library


def library():
    for_cpu_seconds(0.8, encode)


def power():
    return 7 ** (150000 + os.getpid() % 2)  # power


def hog():
    power()
    time.sleep(0.0001)


def gil():
    is_done = threading.Event()

    def camera():
        while not is_done.is_set():
            time.sleep(0.001)  # camera

    def compute():
        for_cpu_seconds(1, hog)
        is_done.set()

    in_threads(("grabber-ü-with-a-long-name", camera), ("compute", compute))


def flood():
    """Each call through ctypes gives up the GIL and takes it again."""
    import ctypes

    absolute = ctypes.CDLL(None).abs
    for number in range(int(sys.argv[2])):
        absolute(number)


def gil_after_floods():
    is_done = threading.Event()

    def camera():
        while not is_done.is_set():
            time.sleep(0.02)

    def compute():
        for_cpu_seconds(1, lambda: (flood(), power()))
        is_done.set()

    in_threads(("camera", camera), ("compute", compute))


def stopped_helper():
    is_done = threading.Event()

    def beat():
        while not is_done.is_set():
            time.sleep(0.01)

    helper = threading.Thread(target=beat)
    helper.start()
    for_cpu_seconds(1, checksum)
    is_done.set()
    helper.join()


def wait_for_disk():
    time.sleep(1)


def two_branches():
    in_threads(("long", wait_for_disk), ("short", lambda: time.sleep(0.6)))
    time.sleep(0.3)


def gil_bound():
    in_threads(*[(f"worker-{number}", lambda: for_cpu_seconds(1, checksum)) for number in range(3)])


def work_in_child(_):
    for_cpu_seconds(0.3, checksum)


def pool():
    import multiprocessing

    with multiprocessing.get_context(sys.argv[2]).Pool(2) as workers:
        workers.map(work_in_child, range(6), 1)


def fetch_config():
    time.sleep(0.05)  # blocking


def event_loop():
    import asyncio

    async def handle():
        await asyncio.sleep(0.001)
        fetch_config()

    async def serve():
        await asyncio.gather(*[handle() for _ in range(30)])

    asyncio.new_event_loop().run_until_complete(serve())


def locks():
    import queue

    lock, jobs, is_held = threading.Lock(), queue.Queue(), threading.Event()

    def save():
        with lock:
            is_held.set()
            time.sleep(0.3)
        jobs.put(1)

    def record():
        is_held.wait()
        with lock:  # record
            pass

    def consume():
        jobs.get()

    in_threads(("saver", save), ("recorder", record), ("consumer", consume))


def write_log(file):
    file.write(b"line\n")


def write_data(file):
    file.write(b"data" * 100)


def files():
    with open("log.txt", "wb", 0) as log, open("data.bin", "wb", 0) as data:
        for _ in range(20000):
            write_log(log)
            write_data(data)


def imports():
    os.makedirs("site-packages/heavy")
    with open("site-packages/heavy/__init__.py", "w") as file:
        file.write("import time\ntime.sleep(1)\n")
    sys.path.append(os.path.abspath("site-packages"))
    import heavy  # import

    return heavy


def callback():
    import ctypes

    extension = ctypes.CDLL("./extension")

    def on_row():
        return extension.read_sensor(20000)

    extension.filter_image(ctypes.CFUNCTYPE(ctypes.c_int)(on_row))


def sensor_with_gil():
    import ctypes

    extension = ctypes.PyDLL("./extension")
    in_threads(*[(name, lambda: [extension.read_sensor(30000) for _ in range(10)]) for name in "ab"])


def await_reply(descriptor):
    os.read(descriptor, 1)  # hang


def hang():
    reader, writer = os.pipe()
    os.write(writer, b"x")
    os.read(reader, 1)
    print(os.getpid(), flush=True)
    await_reply(reader)


def launches():
    import ctypes

    class Kernel(ctypes.Structure):
        _fields_ = [("symbol", ctypes.c_char_p), ("ns", ctypes.c_long)]

    driver, kernel = ctypes.CDLL("./libcuda.so.1"), Kernel(b"blur", 1000)
    parameters = ctypes.pointer(ctypes.pointer(ctypes.c_int()))
    arguments = [ctypes.byref(kernel), 1, 1, 1, 1, 1, 1, 0, None, parameters, None]

    def preview():
        driver.cuLaunchKernel(*arguments)

    def render():
        driver.cuLaunchKernel(*arguments)

    driver.cuInit(0)
    for _ in range(3000):
        preview()
        render()
        render()
    driver.cuCtxSynchronize()


def recurse(depth):
    return recurse(depth - 1) if depth else time.sleep(0.05)


def extremes():
    recurse(sys.getrecursionlimit() - 10)
    name = "🐍" * 50000
    scope = {"time": time}
    exec(compile("def f():\n  time.sleep(0.05)", "/x" * 50000 + "/\udcff\x1b.py", "exec"), scope)
    scope["f"]()
    exec("def {0}(): time.sleep(0.05)\n{0}()".format("名" * 50000), scope)
    in_threads((name, lambda: time.sleep(0.05)))


def churn():
    """Frames, code, threads and processes come and go, and a thread still runs as the interpreter ends."""
    import faulthandler

    from constructs import descend, visit_all

    faulthandler.enable()

    def work():
        visit_all(int)
        descend(800, os.getppid)
        exec(compile("os.getppid()", "made.py", "exec"))

    def forever():
        while True:
            work()

    if os.fork() == 0:
        for_cpu_seconds(0.2, work)
        os._exit(0)
    assert os.wait()[1] == 0
    threading.Thread(target=forever, daemon=True).start()
    for_cpu_seconds(1, lambda: in_threads(("brief", work)))
    print("done")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
