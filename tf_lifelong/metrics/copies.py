"""Find generated images that are near copies of training images, in pixel space."""

import math
from collections.abc import Iterator

import numpy as np

from tf_lifelong.data.task import Split
from tf_lifelong.errors import LifelongError

# Blur brings an image closer to everything, but averaging equally spaced images gets no closer
# to any of them than half their spacing.
COPY_RATIO = 0.5
MIN_HELD_OUT = 20
MAX_HELD_OUT = 200

_LEAST_CORRELATION = 0.5
"""A smooth image lies close to any plain one of its colour, such as a field, and copies nothing."""
_SAME_SCENE = 0.2
"""Of an image's contrast. That is a correlation of 0.98."""
_ROUNDING = 2e-5
"""Of an image's squared norm: how far apart float32 can put two equal images."""
_BLOCK_IMAGES = 2048
_BLOCK_VALUES = 2**21


def near_copy_share(generated: np.ndarray, held_out: np.ndarray, train: Split) -> float:
    """Return the share (0–1) of generated images that are near copies of a training image.

    A near copy is under half as far from its nearest training image as held-out images typically
    are from theirs. Each distance is relative to that training image's own nearest neighbour,
    since plain images lie close together and busy ones far apart. It must also show that image's
    pattern, and not its colour alone.
    """
    return float(np.mean(near_copies(generated, held_out, train)[0])) if len(generated) else 0.0


def near_copies(
    generated: np.ndarray, held_out: np.ndarray, train: Split
) -> tuple[np.ndarray, float]:
    """Return a mask of the near copies, and their share among the held-out images themselves."""
    if len(train) == 0:
        return np.zeros(len(generated), bool), 0.0
    stride = max(1, math.ceil(len(held_out) / MAX_HELD_OUT))
    distances, alike = _compare(held_out[::stride], train)
    # An image that leaked from the training set says nothing about unseen ones.
    unseen = (distances > 0) & np.isfinite(distances)
    # A relative distance of 1 is the leave-one-out distance within the training set.
    threshold, usual = COPY_RATIO, 0.0
    if unseen.sum() >= MIN_HELD_OUT:
        threshold *= float(np.median(distances[unseen]))
        usual = float(np.mean(((distances < threshold) & alike)[unseen]))
    distances, alike = _compare(generated, train)
    return (distances < threshold) & alike, usual


def count_scenes(images: Split, enough: int) -> int:
    """Return how many images are unlike each other, or `enough` if there are that many.

    Two images show one scene if they differ by little beside their own contrast, as the frames of
    a burst do, or one photo that was saved twice.
    """
    scenes = np.zeros((0, math.prod(images.store.shape[1:])), np.float32)
    for start in range(0, len(images), enough):
        for image in images.images(slice(start, start + enough)):
            contrast = np.linalg.norm(image - image.mean(axis=(0, 1)))
            if (np.linalg.norm(scenes - image.ravel(), axis=1) > _SAME_SCENE * contrast).all():
                scenes = np.vstack([scenes, image.ravel()])
            if len(scenes) == enough:
                return enough
    return len(scenes)


def _compare(queries: np.ndarray, train: Split) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's relative distance to its nearest image, and if it has its pattern."""
    distances, nearest = find_nearest(queries, train)
    anchors, anchor_of_query = np.unique(nearest, return_inverse=True)
    spacing = find_nearest(train.images(anchors), train, skip_equal=True)[0][anchor_of_query]
    # Where all training images are equal there is no scale, and only an exact copy counts.
    unscaled = np.where(distances == 0, 0.0, np.inf)
    alike = np.fromiter(map(_same_pattern, queries, train.images(nearest), strict=True), bool)
    return np.where(np.isfinite(spacing), distances / spacing, unscaled), alike | (distances == 0)


def _same_pattern(*images: np.ndarray) -> bool:
    first, second = (image - image.mean(axis=(0, 1)) for image in images)
    most = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(np.vdot(first, second) > _LEAST_CORRELATION * most)


def find_nearest(
    queries: np.ndarray, references: Split, *, skip_equal: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's distance to its nearest reference (pixels in 0–1), and its index."""
    if len(queries) and queries.shape[1:] != references.store.shape[1:]:
        raise LifelongError(
            f"Only images of one shape can be compared; got {queries.shape[1:]} "
            f"and {references.store.shape[1:]}."
        )
    least = np.full(len(queries), np.inf, np.float32)
    index = np.zeros(len(queries), np.intp)
    query_blocks = list(_blocks(Split.of(queries)))
    for columns, reference_block, reference_norms in _blocks(references):
        for rows, query_block, query_norms in query_blocks:
            squared = query_block @ reference_block.T
            squared *= -2
            squared += query_norms[:, None]
            squared += reference_norms
            if skip_equal:
                squared[squared <= _ROUNDING * query_norms[:, None]] = np.inf
            block_least = squared.min(axis=1)
            closer = block_least < least[rows]
            least[rows][closer] = block_least[closer]
            index[rows][closer] = columns.start + squared[closer].argmin(axis=1)
    # The search rounds. These distances do not, so equal images are exactly 0 apart.
    distances = np.full(len(queries), np.inf)
    for row in np.flatnonzero(np.isfinite(least)):
        distances[row] = np.linalg.norm(references.images(index[row, None]) - 1.0 * queries[row])
    return distances / 255, index


def _blocks(split: Split) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield each block's place, its images as centred vectors, and their squared norms."""
    values = math.prod(split.store.shape[1:])
    size = max(1, min(_BLOCK_IMAGES, _BLOCK_VALUES // values))
    for start in range(0, len(split), size):
        place = slice(start, start + size)
        vectors = split.images(place).reshape(-1, values) - np.float32(128)
        yield place, vectors, np.square(vectors).sum(axis=1)
