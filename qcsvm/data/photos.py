"""A collection of photos whose pixels are fetched only when a processing step asks for them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from qcsvm.core.arrays import Array, Indices, Mask, slices
from qcsvm.core.geometry import Frame, scaling, shift
from qcsvm.core.memory import Budget
from qcsvm.core.progress import Progress
from qcsvm.core.records import fingerprint
from qcsvm.core.rows import Rows, stacked
from qcsvm.core.threads import ordered_map
from qcsvm.data.images import resized, size_with_area

Shape = tuple[int, int, int]  # height, width and channels
# A reduced copy, which serves to look at a photo as a whole, has at most this many pixels.
_OVERVIEW_AREA = 320 * 320
_PIXELS_PER_TASK = 200_000


def reduced(picture: Array) -> Array:
    """Return a picture shrunk to an area of at most about 320×320 pixels, keeping its shape."""
    size = size_with_area(picture.shape[1], picture.shape[0], _OVERVIEW_AREA)
    return at_size(picture, size)


def cache_key(digest: int, shape: Sequence[int]) -> str:
    """Return the name of a picture's entry in a cache, from its pixels' hash and shape."""
    return f"{digest:016x}-{'x'.join(map(str, shape))}"


def is_reduced(shape: Sequence[int]) -> bool:
    """Return whether a picture of this shape is already as small as a reduced copy."""
    return shape[0] * shape[1] <= _OVERVIEW_AREA


def at_size(picture: Array, size: tuple[int, int]) -> Array:
    """Return a picture resized to (width, height), or the picture itself if it has that size."""
    return picture if picture.shape[1::-1] == size else resized(picture, size)


def resized_mask(mask: Mask, size: tuple[int, int]) -> Mask:
    """Return a mask resized to (width, height). Even a single marked pixel survives shrinking."""
    return at_size(mask[..., None].astype(np.float32), size)[..., 0] > 0


def mask_in(frame: Frame, mask: Mask) -> Mask:
    """Return a photo's defect mask, cropped, turned and scaled in the same way as the photo was.

    The `frame` says where the processed picture lies in the photo.
    """
    width, height = np.rint(frame.size * frame.pixel_sides).clip(1).astype(int).tolist()
    unscaled = frame.resized((width, height)).sample(mask.astype(np.uint8), order="nearest")
    return resized_mask(unscaled > 0, frame.size)


@dataclass(frozen=True)
class Photos:
    """A selection of photos, with functions that fetch their pixels and masks on demand.

    A *number* identifies a photo among all that the functions can fetch, and a *row* is a position
    in this selection. `index` gives the number of each row. All other fields are indexed by number.
    """

    index: Indices
    read: Callable[[int], Array]
    read_mask: Callable[[int], Mask | None]
    shapes: Array  # (photos, 3): height, width and channels
    keys: Array  # a 64-bit hash of each photo's pixels
    # These two are shortcuts, where available: cached small copies, and all pixels in one array.
    read_reduced: Callable[[int], Array] | None = None
    held: Rows | None = None
    read_frame: Callable[[int], Frame] | None = None  # None if no step has cropped or moved them
    # If all pictures are cut out around a located part, this marks the pixels that are inspected.
    outline: Mask | None = None
    # Whether some 8-bit photos are served as float32, because others in their data set are deeper.
    is_widened: bool = False

    @classmethod
    def of(cls, pictures: Sequence[Array]) -> "Photos":
        """Wrap pictures that are already in memory and have no masks."""
        shapes = np.array([picture.shape for picture in pictures])
        keys = np.array([int(fingerprint(picture)[:16], 16) for picture in pictures], np.uint64)
        return cls(np.arange(len(pictures)), pictures.__getitem__, lambda _: None, shapes, keys)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Indices | slice) -> "Photos":
        """Return the selection of the photos at these rows."""
        return replace(self, index=self.index[rows])

    @property
    def picture(self) -> Shape | None:
        """The (height, width, channels) that all photos share, or None if their shapes differ."""
        shapes = self.shapes[self.index]
        return tuple(shapes[0].tolist()) if (shapes == shapes[0]).all() else None

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The width and height of each photo, in pixels."""
        return [(width, height) for height, width, _ in self.shapes[self.index].tolist()]

    @property
    def digests(self) -> Array:
        """A 64-bit hash of each photo, which only photos with the same pixels share."""
        return self.keys[self.index]

    def key(self, row: int) -> str:
        """Return the key under which a cache keeps what is computed from one photo."""
        number = self.index[row]
        key = cache_key(int(self.keys[number]), self.shapes[number].tolist())
        # Steps round 8-bit pictures but not float ones, so equal pixels can give other results.
        return f"{key}-float32" if self.is_widened else key

    @property
    def content_key(self) -> str:
        """The key under which a cache keeps what is computed from all these photos together."""
        return fingerprint(*map(self.key, range(len(self))))

    def one(self, row: int) -> Array:
        """Return one photo's pixels, as (height, width, channels)."""
        return self.read(int(self.index[row]))

    def mask(self, row: int) -> Mask | None:
        """Return one photo's defect mask, as (height, width), or None if it has none."""
        return self.read_mask(int(self.index[row]))

    def frame(self, row: int) -> Frame:
        """Return where one processed picture lies in the photo that it was made from."""
        return self._frame(int(self.index[row]))

    def _frame(self, number: int) -> Frame:
        return self.read_frame(number) if self.read_frame else Frame.whole(self.size(number))

    def size(self, number: int) -> tuple[int, int]:
        """Return the width and height of the photo with this number (not row)."""
        height, width, _ = self.shapes[number].tolist()
        return width, height

    def pictures(self) -> Array:
        """Return all pixels as (photos, height, width, channels).

        The photos must have one shape.
        """
        if self.held is not None:
            return self.held.take(self.index).pictures()
        return np.stack([self.one(row) for row in range(len(self))])

    def each(self, work: Callable[[Array], Array], jobs: int, what: str) -> Iterator[Array]:
        """Apply `work` to each photo on `jobs` threads, and yield the results in order.

        `what` is the title of the progress bar.
        """
        height, width, _ = self.shapes[self.index[0]].tolist()
        step = min(_PIXELS_PER_TASK // (height * width), 4)

        def batch(part: slice) -> list[Array]:
            return [work(self.one(row)) for row in range(part.start, part.stop)]

        with Progress(what, len(self), "photo") as progress:
            for results in ordered_map(batch, slices(len(self), step), jobs):
                yield from progress.over(results)

    def load(self, jobs: int, budget: Budget) -> Rows:
        """Return all pixels in one array with a row for each photo, within the memory budget."""
        if self.held is not None:
            return self.held.take(self.index)
        require_room(len(self), self.one(0), budget)
        return stacked(self.each(lambda picture: picture, jobs, "Preparing"), len(self))

    def changed(
        self,
        read: Callable[[int], Array],
        frame_of: Callable[[int], Frame],
        keys: Array,
        sizes: Sequence[tuple[int, int]],
        change_mask: Callable[[Frame, Mask], Mask] = mask_in,
    ) -> "Photos":
        """Return the same photos as they are after a processing step, without running it yet.

        For a photo's number, `read` gives the new picture, and `frame_of` says where that lies in
        the present picture. `keys` and `sizes` are those of the new pictures.
        """

        def read_mask(number: int) -> Mask | None:
            mask = self.read_mask(number)
            return None if mask is None else change_mask(frame_of(number), mask)

        def read_frame(number: int) -> Frame:
            return self._frame(number).then(frame_of(number))

        shapes = self.shapes.copy()
        shapes[self.index, :2] = np.reshape(sizes, (-1, 2))[:, ::-1]
        return Photos(
            self.index,
            read,
            read_mask,
            shapes,
            keys,
            read_frame=read_frame,
            is_widened=self.is_widened,
        )

    def keys_after(self, identity: object) -> Array:
        """Return hashes for the pictures that a step will make, from a value that identifies it."""
        # Each key is hashed together with the step, so the order and number of steps both count.
        step = fingerprint(identity)
        keys = [int(fingerprint(key, step)[:16], 16) for key in self.keys.tolist()]
        return np.array(keys, np.uint64)

    def with_mirrors(self, flips: Sequence[str]) -> "Photos":
        """Return the photos, followed by a mirrored set for each combination of the flips."""
        if not flips:
            return self
        steps = [(1, -1) if flip in flips else (1,) for flip in ("vertical", "horizontal")]
        sets = [self, *(self._mirrored(*signs) for signs in list(product(*steps))[1:])]
        count = len(self)
        return Photos(
            np.arange(len(sets) * count),
            lambda number: sets[number // count].one(number % count),
            lambda number: sets[number // count].mask(number % count),
            np.tile(self.shapes[self.index], (len(sets), 1)),
            np.concatenate([photos.digests for photos in sets]),
            is_widened=self.is_widened,
        )

    def _mirrored(self, down: int, across: int) -> "Photos":
        """Return the photos flipped along each axis whose sign is -1."""

        def read(number: int) -> Array:
            return np.ascontiguousarray(self.read(number)[::down, ::across])

        def frame_of(number: int) -> Frame:
            middle = np.divide(self.size(number), 2)
            return Frame(
                shift(*middle) @ scaling(across, down) @ shift(*-middle), self.size(number)
            )

        return self.changed(read, frame_of, self.keys_after(("mirror", down, across)), self.sizes)

    @property
    def usual_size(self) -> tuple[int, int]:
        """The (width, height) of most photos, or else of the photo with the median aspect ratio."""
        size, count = Counter(self.sizes).most_common(1)[0]
        by_shape = sorted(self.sizes, key=lambda size: (size[0] / size[1], size))
        return size if 2 * count > len(self) else by_shape[len(self) // 2]

    def overview(self) -> "Photos":
        """Return small copies of the photos, all of one size and without masks."""
        size = size_with_area(*self.usual_size, _OVERVIEW_AREA)
        if set(self.sizes) == {size}:
            return self
        small = replace(self, read=self.read_reduced or (lambda n: reduced(self.read(n))))
        shapes = self.shapes.copy()
        shapes[:, :2] = size[::-1]
        return Photos(
            self.index,
            lambda n: at_size(small.read(n), size),
            lambda _: None,
            shapes,
            self.keys,
            is_widened=self.is_widened,
        )


def require_room(count: int, like: Array, budget: Budget) -> None:
    """Raise an error unless `count` pictures of the size of `like` fit the memory budget."""
    budget.require(
        count * like.nbytes,
        f"Holding {count:,} photos of {like.shape[1]}×{like.shape[0]}",
        "Set a smaller data.size, or raise resources.memory.",
    )
