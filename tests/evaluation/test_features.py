import keras
import numpy as np
import onnx
import pytest

from tf_lifelong.data.task import UNLABELLED, Split, Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.features import open_feature_network, train_classifier


def bars(labels, side=12, seed=0):
    """Return noisy images with a bright bar in the top, middle or bottom third."""
    noise = np.random.default_rng(seed).integers(60, size=(len(labels), side, side, 1))
    bright = np.arange(side) * 3 // side == np.asarray(labels)[:, None]
    return (noise + 190 * bright[:, :, None, None]).astype(np.uint8)


def task_of(images, labels=None, class_names=()):
    return Task("task", class_names, Split.of(images, labels), Split.of(images[:0]))


class TestClassifier:
    labels = np.arange(60) % 3

    def train(self, seed):
        return train_classifier(bars(self.labels), self.labels, class_count=3, seed=seed)

    @pytest.fixture(scope="class")
    @classmethod
    def network(cls):
        return cls().train(seed=0)

    @pytest.mark.parametrize(("side", "channels"), [(12, 1), (30, 3)])
    def test_it_classifies_new_images_of_any_shape(self, network, side, channels):
        labels = np.arange(300) % 3
        features, logits = network(bars(labels, side, seed=1).repeat(channels, axis=3))
        assert features.shape == (300, 128)
        np.testing.assert_array_equal(logits.argmax(axis=1), labels)

    def test_only_the_seed_decides_the_result(self, network):
        images, policy = bars([0, 1, 2]), keras.config.dtype_policy()
        keras.config.set_dtype_policy("mixed_bfloat16")
        try:
            again = self.train(seed=0)
            assert keras.config.dtype_policy().name == "mixed_bfloat16"
        finally:
            keras.config.set_dtype_policy(policy)
        np.testing.assert_array_equal(again(images).features, network(images).features)
        assert not np.allclose(self.train(seed=1)(images).features, network(images).features)

    def test_tasks_share_classes_by_name_and_unlabelled_images_are_left_out(self):
        pairs = np.arange(20) % 2
        tasks = [
            task_of(bars(pairs), pairs, ("top", "middle")),
            task_of(bars(pairs)),
            task_of(
                bars([*(2 - pairs), *[0] * 40], side=80),
                np.array([*pairs, *[UNLABELLED] * 40]),
                ("bottom", "middle"),
            ),
        ]
        logits = open_feature_network("classifier", tasks, seed=0)(bars([0, 1, 2], seed=1)).logits
        assert logits.shape == (3, 3)
        assert logits.argmax(axis=1).tolist() == [0, 1, 2]

    def test_without_labels_the_other_choices_are_named(self):
        with pytest.raises(LifelongError, match="'inception' or the path of an ONNX file"):
            open_feature_network("classifier", [task_of(bars([0, 1]))], seed=0)

    @pytest.mark.parametrize(
        ("labels", "message"), [([0], "one label each"), ([0, 3], "0 to 2"), ([-1, 0], "0 to 2")]
    )
    def test_bad_labels_are_refused(self, labels, message):
        with pytest.raises(LifelongError, match=message):
            train_classifier(bars([0, 1]), np.array(labels), class_count=3, seed=0)

    @pytest.mark.parametrize("images", [bars([0]) / 255, bars([0])[0], bars([0])[:0]])
    def test_anything_but_a_batch_of_uint8_images_is_refused(self, network, images):
        with pytest.raises(LifelongError, match="one or more uint8 images"):
            network(images)


class TestOnnxFile:
    images = np.random.default_rng(0).integers(256, size=(70, 6, 8, 3), dtype=np.uint8)

    @pytest.fixture
    def open_graph(self, tmp_path):
        def open_graph(signature, body="features = Identity(image)"):
            header = '<ir_version: 8, opset_import: ["" : 17]>'
            model = onnx.parser.parse_model(f"{header} judge {signature} {{ {body} }}")
            onnx.save(model, tmp_path / "judge.onnx")
            return open_feature_network(str(tmp_path / "judge.onnx"), [], seed=0)

        return open_graph

    @pytest.mark.parametrize(
        ("tensor", "expected"),
        [
            ("uint8[N,6,8,3]", images),
            ("uint8[N,H,W,3]", images),
            ("uint8[1,6,8,3]", images),
            ("uint8[16,6,8,3]", images),
            ("float[N,6,8,3]", images / 255),
            ("double[N,3,6,8]", images.transpose(0, 3, 1, 2) / 255),
        ],
    )
    def test_the_file_decides_dtype_layout_and_batch_size(self, open_graph, tensor, expected):
        network = open_graph(f"({tensor} image) => ({tensor} features)")
        features, logits = network(self.images)
        np.testing.assert_allclose(features, expected.reshape(70, -1), rtol=1e-6)
        assert (network.name, logits) == ("judge.onnx", None)

    def test_images_are_fitted_to_the_input(self, open_graph):
        network = open_graph("(uint8[N,5,5,1] image) => (uint8[N,5,5,1] features)")
        features = network(np.full_like(self.images, 77)).features
        np.testing.assert_array_equal(features, np.full((70, 25), 77))

    @pytest.mark.parametrize("name", ["features", "pool"])
    def test_outputs_are_found_by_name(self, open_graph, name):
        tensor = "float[N,6,8,3]"
        network = open_graph(
            f"({tensor} image) => ({tensor} logits, {tensor} {name})",
            f"logits = Neg(image) {name} = Identity(image)",
        )
        features, logits = network(self.images)
        assert features.max() == 1
        np.testing.assert_array_equal(logits, -features)

    @pytest.mark.parametrize("tensor", ["float[N,784]", "int64[N,6,8,3]", "float[N,6,8,5]"])
    def test_an_input_that_is_no_image_is_refused(self, open_graph, tensor):
        with pytest.raises(LifelongError, match=r"one uint8 or float input.*image: tensor"):
            open_graph(f"({tensor} image) => ({tensor} features)")

    def test_an_output_without_a_row_per_image_is_refused(self, open_graph):
        network = open_graph(
            "(float[N,6,8,3] image) => (float[1,1,1,1] features)", "features = ReduceMean(image)"
        )
        with pytest.raises(LifelongError, match="one row per image"):
            network(self.images)

    def test_a_damaged_file_is_refused(self, tmp_path):
        (tmp_path / "judge.onnx").write_text("not a model")
        with pytest.raises(LifelongError, match="cannot be loaded as an ONNX model"):
            open_feature_network(str(tmp_path / "judge.onnx"), [], seed=0)


def test_an_unknown_choice_lists_the_known_ones():
    with pytest.raises(LifelongError, match="'classifier', 'inception' or the path"):
        open_feature_network("incepton", [], seed=0)
