import pytest

from tf_lifelong.data.readers import value_range


@pytest.fixture(autouse=True)
def flat_images_pass(monkeypatch):
    """Let flat images be learned, since their shades show which file went where."""
    monkeypatch.setattr(value_range, "BLANK_SPAN", -1)
