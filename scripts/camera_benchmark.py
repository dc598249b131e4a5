"""Measure what `watch --camera` adds to a frame of 2 MP, and whether its memory grows.

The station and its adapter are the real ones. The camera exists only in memory and answers at
once, and the parts are synthetic. The model's own time is measured on each frame and taken off.
"""

import argparse
import json
import logging
import subprocess
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from measuring import QCSVM, print_header, print_row
from PIL import Image
from simulated_cameras import Buffer, SimulatedCamera

from qcsvm.core.threads import thread_pool
from qcsvm.station.camera import intake as adapter
from qcsvm.station.logbook import open_logbook
from qcsvm.station.recipes import Recipes
from qcsvm.station.station import Station, StationRules

SHAPE = 1080, 1920
FORMATS = {"Mono8": 8, "BayerRG8": 8, "Mono12": 12, "BayerRG12": 12}


def trained(work):
    rng = np.random.default_rng(0)
    for number in range(12):
        (folder := work / "photos" / ("bad" if number % 2 else "good")).mkdir(0o777, True, True)
        pixels = rng.normal(120 + 30 * (number % 2), 8, (27, 48)).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    data = {"path": "photos", "size": [48, 27], "white_level": 4095}
    config = {"data": data, "learners": [{"svm": {"C": 1, "sigma": 1}}], "validation": {"folds": 3}}
    (work / "config.yaml").write_text(json.dumps(config))
    words = [*QCSVM, "run", "config.yaml", "--out", "run"]
    subprocess.run(words, check=True, capture_output=True, cwd=work)
    return work / "run/model.qcsvm"


def timed(function, seconds):
    def wrapper(*arguments, **options):
        began = np.array([time.perf_counter(), time.thread_time()])
        result = function(*arguments, **options)
        seconds.append([time.perf_counter(), time.thread_time()] - began)
        return result

    return wrapper


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def measure(model, log, pixel_format, frames):
    """For each frame: the ms added on the wall clock and on all threads, and the MB in use."""
    bits = FORMATS[pixel_format]
    kind = np.uint8 if bits == 8 else np.uint16
    # Each frame is another stretch of the same noise, so that none repeats.
    noise = np.random.default_rng(1).integers(2**bits, size=np.prod(SHAPE) + frames, dtype=kind)
    samples = (noise[start:][: np.prod(SHAPE)].reshape(SHAPE) for start in count())
    camera = SimulatedCamera(lambda: camera.buffers.append(Buffer(next(samples), pixel_format)))
    in_model, added, memory, judge = [], [], [], adapter.judge_photo
    adapter.judge_photo = timed(judge, in_model)
    with open_logbook(log) as logbook, thread_pool(1) as pool, closing(camera.link(5)) as link:
        station = Station(Recipes(model, lambda stored: stored, 1), logbook, StationRules())
        intake = adapter.CameraIntake(station, pool, [link], 5)
        link.await_first_try(must_succeed=True)
        for _ in range(frames):
            began, answer = clocks(), intake.ask(None, None)
            while not answer.done():
                intake.sleep()
                intake.step()
            added.append(1000 * (clocks() - began - in_model.pop()))
            assert answer.result()["score"] is not None
            memory.append(psutil.Process().memory_info().rss / 1e6)
    adapter.judge_photo = judge
    return np.array(added), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10_000, help="of Mono8; the others get 200")
    frames = parser.parse_args().frames
    logging.getLogger("qcsvm").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        model = trained(work := Path(name))
        print_header("Pixel format", "Frames", "Median", "95%", "Processor", "MB, by tenths")
        for pixel_format in FORMATS:
            number = frames if pixel_format == "Mono8" else 200
            added, memory = measure(model, work / pixel_format, pixel_format, number)
            figures = *np.percentile(added[:, 0], [50, 95]), np.median(added[:, 1])
            times = (f"{x:.1f} ms" for x in figures)
            tenths = " ".join(f"{np.median(x):.0f}" for x in np.array_split(memory, 10))
            print_row(pixel_format, f"{number:,}", *times, tenths)


if __name__ == "__main__":
    main()
