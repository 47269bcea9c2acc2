import numpy as np

from tf_lifelong.data.stream import stream
from tf_lifelong.data.task import UNLABELLED, Split


def rows(labels, labelled, unlabelled=0, steps=20, start=0, seed=(0,)):
    """Return the row numbers in each batch, which are the images' one pixel."""
    split = Split.of(np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1), np.array(labels))
    batches = stream(split, labelled, unlabelled, seed, start).take(steps)
    return np.array([images.numpy().ravel() for images, _ in batches])


def test_each_epoch_shows_every_image_once_even_in_a_task_smaller_than_a_batch():
    epochs = rows([0, 1] * 3, labelled=16, steps=9).reshape(-1, 6)
    assert (np.sort(epochs) == np.arange(6)).all()
    assert len(np.unique(epochs, axis=0)) > 10


def test_a_stream_resumes_at_any_step_and_depends_on_the_seed():
    labels = [0, 1] * 25
    np.testing.assert_array_equal(rows(labels, 8, start=13, steps=7), rows(labels, 8)[13:])
    assert (rows(labels, 8, seed=(1,)) != rows(labels, 8)).any()


def test_labelled_rows_come_first():
    batches = rows([0] * 5 + [UNLABELLED] * 50, labelled=8, unlabelled=16)
    assert batches[:, :8].max() < 5 <= batches[:, 8:].min()


def test_a_hundred_to_one_is_shown_as_ten_to_one():
    assert np.count_nonzero(rows([0] * 100 + [1], labelled=110, steps=1) == 100) == 10
