import numpy as np
import pytest
import tensorflow as tf

from tf_lifelong.model.inference import run_in_batches


@pytest.mark.parametrize("side", [28, 128])
def test_every_count_comes_back_whole_from_three_batch_sizes_above_one(side):
    sizes = set()

    def double(x):
        sizes.add(len(x))
        return {"y": tf.constant(2 * x)}

    for count in (0, 1, 2, 3, 9, 168, 400):
        x = np.arange(count)
        outputs = run_in_batches(double, count, lambda rows, x=x: [x[rows]], (side, side, 1))
        np.testing.assert_array_equal(outputs["y"], 2 * x)
    assert len(sizes) <= 3
    assert min(sizes) > 1
