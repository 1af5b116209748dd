"""One thread keeps the GIL in a single long call, while the other tries for it again and again."""

import threading
import time


def hog():
    time.sleep(0.02)
    return sum(range(10_000_000))


thread = threading.Thread(target=hog)
thread.start()
while thread.is_alive():
    time.sleep(0.002)
