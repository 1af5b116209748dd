"""A camera loop on numpy and OpenCV, with one slow function."""

from typing import Any

import cv2  # type: ignore[import-not-found]
import numpy as np  # type: ignore[import-not-found]

cv2.setNumThreads(1)
random = np.random.default_rng(1)


def capture() -> Any:
    return random.integers(0, 256, (480, 640, 3), dtype=np.uint8)


def denoise(frame: Any) -> Any:
    return cv2.GaussianBlur(frame, (15, 15), 0)


class Detector:
    def threshold(self, frame: Any) -> Any:
        linear = np.power(frame / 255.0, 2.2)
        return linear.mean(axis=2) > 0.3


def count_edges(mask: Any) -> int:
    return sum(1 for value in mask[::8].ravel().tolist() if value)


def main() -> None:
    detector = Detector()
    for _ in range(400):
        count_edges(detector.threshold(denoise(capture())))


main()
