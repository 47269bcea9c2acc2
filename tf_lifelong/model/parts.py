"""The parts of which a model is a set, and what to say when one is missing."""

from collections.abc import Collection

from tf_lifelong.config import Config
from tf_lifelong.errors import LifelongError

BACKBONE, STATISTICS, CLASSIFIER = "backbone", "statistics", "classifier"
ENCODER, GENERATOR, PRIOR, CRITIC = "encoder", "generator", "prior", "critic"
FILTER_BANK = "filter bank"
FROZEN_WEIGHTS = "critic/resnet/"
"""How the names of the photo critic's pretrained weights begin."""

_NO_GENERATOR = "it was trained with --no-generator, so it only classifies and embeds"
_WHY_MISSING = {
    BACKBONE: "it was trained without a pretrained network",
    STATISTICS: "its tasks were learned by a release that kept none",
    CLASSIFIER: "its class statistics classify instead",
    ENCODER: "it was trained with --no-generator, or as a GAN, so it gives no z",
    GENERATOR: _NO_GENERATOR,
    PRIOR: _NO_GENERATOR,
    CRITIC: _NO_GENERATOR,
}


def network_parts(config: Config, has_backbone: bool) -> tuple[str, ...]:
    """Return the parts that gradients train."""
    wanted = {
        CLASSIFIER: not has_backbone,
        ENCODER: config.generator and config.model.encodes,
        GENERATOR: config.generator,
        CRITIC: config.generator,
    }
    return tuple(part for part, is_wanted in wanted.items() if is_wanted)


def require_parts(present: Collection[str], *needed: str) -> None:
    """Raise unless every needed part is present."""
    for part in needed:
        if part not in present:
            raise LifelongError(f"This model has no {part}: {_WHY_MISSING[part]}.")
