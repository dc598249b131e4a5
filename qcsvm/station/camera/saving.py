"""Saves the cameras' frames as photos for training, named so that `init` finds parts and views."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from queue import Empty, Full, Queue

from imagecodecs import png_encode

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import write_atomically
from qcsvm.core.progress import log
from qcsvm.station.camera.link import CameraLink, Shot

_MOST_WAITING_FRAMES = 64


class PhotoSaver:
    """Saves one part at a time as PNG files, which hold the sensor's values without any loss."""

    def __init__(self, folder: Path, links: Sequence[CameraLink], delay: float) -> None:
        """Connect to the cameras. `delay` is the longest time from a trigger to its frames."""
        self._folder, self._links, self._delay = folder, links, delay
        self._has_hardware_trigger = any(link.settings.trigger_line for link in links)
        self._shots: Queue[tuple[float, Shot]] = Queue(_MOST_WAITING_FRAMES)
        self._has_overflowed = False
        self._depths = {8}
        for link in links:
            link.start(self._report)
        for link in links:
            link.await_first_try(must_succeed=True)

    def _report(self, shot: Shot) -> None:
        try:
            self._shots.put_nowait((time.monotonic(), shot))
        except Full:
            self._has_overflowed = True

    def _next_part(self) -> list[Shot]:
        """Take or await a shot from each camera, or raise an error if they are not of one part."""
        shots, since = [], time.monotonic()
        if self._has_hardware_trigger:
            since, first = self._shots.get()
            shots.append(first)
        else:
            for link in self._links:
                link.request(1)
        with suppress(Empty):
            while len(shots) < len(self._links):
                # A camera is given the time to report its own failure, which says more.
                arrived, shot = self._shots.get(timeout=2 * self._delay)
                shots += [shot] if shot.failure or arrived <= since + self._delay else []
        if self._has_overflowed:
            raise QcsvmError("The parts come faster than their photos can be saved.")
        if failure := next((shot.failure for shot in shots if shot.failure), ""):
            raise QcsvmError(f"The part was not saved, because {failure}.")
        if len({shot.view for shot in shots}) < len(self._links):
            raise QcsvmError("Not every camera sent one frame within --camera-delay.")
        return shots

    def save_part(self) -> list[Path]:
        """Save the next part's photos under the present time, and return their paths."""
        shots, paths = self._next_part(), []
        part = f"{datetime.now():%Y%m%d-%H%M%S-%f}"
        for shot in shots:
            assert shot.frame
            if (bits := shot.frame.bits) not in self._depths:
                self._depths.add(bits)
                log.info("The photos have %d bits, so data.white_level is %d.", bits, 2**bits - 1)
            paths.append(self._folder / f"{part}{'_' if shot.view else ''}{shot.view}.png")
            write_atomically(paths[-1], bytes(png_encode(shot.frame.samples, level=1)))
        return sorted(paths)
