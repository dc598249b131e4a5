"""Converting and resizing a camera's frame in an ONNX graph, to the same gray levels as Pillow."""

from dataclasses import dataclass, replace

import numpy as np

from qcsvm.core.arrays import Indices, Matrix
from qcsvm.data.images import LUMA, Decoding
from qcsvm.export.graph import Flow, Tensor

# Pillow resizes 8-bit photos with weights of this many binary places.
_WEIGHT_BITS = 22
# This many of a weight's lowest bits are summed apart, so that the sums are exact in float32.
_LOW_BITS = 7


@dataclass(frozen=True)
class CameraFormat:
    """The size, number of channels and bit depth of the frames that a camera delivers."""

    size: tuple[int, int]  # (width, height)
    channels: int
    bits: int

    @property
    def dtype(self) -> type:
        return np.uint8 if self.bits == 8 else np.uint16

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one frame's array: (height, width), and then channels if in colour."""
        return (*self.size[::-1], self.channels) if self.channels > 1 else self.size[::-1]


def decoded(pixels: Tensor, frame: CameraFormat, reader: Decoding) -> Flow:
    """Turn raw camera frames into pictures of the size and colours that the model reads.

    The result has gray levels from 0 to 255, whatever the camera's bit depth.
    """
    width, height = frame.size
    tensor = pixels.cast().reshape(0, height, width, frame.channels).transpose(0, 3, 1, 2)
    flow = Flow(tensor, (height, width, frame.channels), is_eight_bit=True)
    if frame.bits > 8:
        levels = tensor * 255 / reader.white_of(frame.dtype)
        whole = levels.rounded().at_most(255)
        is_whole = (levels - whole).op("Abs").reduce("Max", 1, 2, 3) < 1e-4
        flow = Flow(is_whole.choose(whole, levels), flow.picture, is_eight_bit=is_whole)
    if frame.channels > 1 and not reader.colour:
        flow = _gray(flow)
    flow = resize(flow, reader.size or frame.size)
    if reader.colour and frame.channels == 1:
        return replace(flow, tensor=flow.tensor.take([0, 0, 0], 1), picture=(*flow.shape[:2], 3))
    return flow


def _gray(flow: Flow) -> Flow:
    """Convert colour pictures to gray, with Pillow's weights and rounding for 8-bit photos."""
    as_in_pillow, exact = (
        (flow.tensor * weights.reshape(3, 1, 1)).reduce("Sum", 1)
        for weights in (np.rint(LUMA * 65536) / 65536, LUMA)
    )
    levels = flow.by_depth(as_in_pillow.rounded(), exact)
    return replace(flow, tensor=levels, picture=(*flow.shape[:2], 1))


def resize(flow: Flow, size: tuple[int, int]) -> Flow:
    """Resize pictures to `size` (width, height), with the same result as Pillow's bilinear filter.

    Like Pillow, it resizes the width and then the height, and rounds 8-bit photos after each.
    """
    (height, width, channels), tensor = flow.shape, flow.tensor
    if width != size[0]:
        # Runtimes gather whole rows far faster than single pixels.
        turned = _with_row_count(tensor.transpose(0, 1, 3, 2), width, size[0], flow)
        tensor = turned.transpose(0, 1, 3, 2)
    if height != size[1]:
        tensor = _with_row_count(tensor, height, size[1], flow)
    return replace(flow, tensor=tensor, picture=(size[1], size[0], channels))


def _with_row_count(planes: Tensor, count: int, new_count: int, flow: Flow) -> Tensor:
    """Resize image planes from `count` rows to `new_count` rows by bilinear interpolation."""
    rows, weights = _bilinear(count, new_count)
    taps = planes.take(rows, 2)

    def weighted(by: Matrix) -> Tensor:
        return (taps * by[..., None]).reduce("Sum", 3, keep=False)

    # The sums take 30 bits and float32 holds 24, so the weights' low bits are summed apart.
    high, low = np.divmod(np.floor(weights * 2**_WEIGHT_BITS + 0.5), 2**_LOW_BITS)
    sums = weighted(high) + (weighted(low) * 2.0**-_LOW_BITS).op("Floor")
    return flow.by_depth((sums * 2.0 ** (_LOW_BITS - _WEIGHT_BITS)).rounded(), weighted(weights))


def _bilinear(count: int, new_count: int) -> tuple[Indices, Matrix]:
    """Return the old rows from which each row of a resized picture is made, and their weights."""
    ratio = count / new_count
    reach, centres = max(ratio, 1), (np.arange(new_count)[:, None] + 0.5) * ratio
    rows = np.floor(centres - reach + 0.5).astype(np.intp) + np.arange(int(np.ceil(2 * reach)))
    weights = (1 - np.abs(rows + 0.5 - centres) / reach).clip(0) * ((rows >= 0) & (rows < count))
    return rows.clip(0, count - 1), weights / weights.sum(axis=1, keepdims=True)
