"""The settings. The defaults are the `standard` preset of Lifelong VAEGAN."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

GRAIN = 8
"""Each part of a batch is a multiple of this, so that 1, 2, 4 or 8 replicas share it evenly."""


def _listed(separator: str) -> BeforeValidator:
    """Accept a list as it is typed on a command line."""

    def split(value: Any) -> Any:
        if isinstance(value, str):
            return value.lower().split(separator)
        return [value] if isinstance(value, int) else value

    return BeforeValidator(split)


def _backbone_name(value: Any) -> Any:
    return "none" if value is None else os.fspath(value) if isinstance(value, Path) else value


def _label_count(value: Any) -> Any:
    return {"none": 0, "all": None}.get(value, value) if isinstance(value, str) else value


Share = Annotated[float, Field(ge=0, le=1)]
ProperShare = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=16, le=128)]
Byte = Annotated[int, Field(ge=0, le=255)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Channels = Annotated[Literal[1, 3], BeforeValidator(lambda n: int(n) if isinstance(n, str) else n)]
LabelCount = Annotated[NonNegativeInt | None, BeforeValidator(_label_count)]
Width = Annotated[int, Field(gt=0, le=4096)]
Count = Annotated[int, Field(gt=0, le=65_536)]
Steps = Annotated[int, Field(gt=0, le=100_000_000)]
Layers = Annotated[tuple[Annotated[int, Field(gt=0, le=2048)], ...], Field(max_length=32)]
PresetName = Literal["fast", "standard", "best"]


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class Data(Section):
    """How sources are read."""

    skip_bad: bool = False
    """Skip unreadable image files instead of stopping."""
    value_range: tuple[float, float] | None = None
    """The pixel values of black and white, for any type of pixel; found per source if unset."""
    background: tuple[Byte, Byte, Byte] = (255, 255, 255)
    """The colour behind transparent pixels. Fixed by the first task."""
    holdout: ProperShare = 0.1
    """About this share of the images is held out for testing, where a source has no test part."""
    validation: ProperShare = 0.0
    """Score on this share of the training images instead of the test part. For tuning."""
    per_class: PositiveInt | None = None
    """Train on at most this many images of each class."""
    class_order: Seed | None = None
    """The seed of a shuffled class order for `split`; label order if unset."""
    tfds_dir: str | None = None
    """Where TFDS keeps its datasets."""


class Widths(Section):
    """The channels of a network's convolutions."""

    fine: Layers = ()
    """The layers on the fine grid, of up to 16 × 16 cells."""
    coarse: Layers = ()
    """The layers on the coarse grid, of up to 8 × 8 cells. The generator needs one."""


class Architecture(Section):
    """The networks. Fixed by the first task."""

    latent: Annotated[int, Field(gt=0, le=1024)] = 32
    """The size of z."""
    hidden: Width = 256
    """The width of the dense layers."""
    encoder: Widths = Widths(coarse=(32,))
    classifier: Widths = Widths(fine=(32, 64), coarse=(64,))
    generator: Widths = Widths(coarse=(32, 64))
    critic: Widths = Widths(coarse=(32,))
    filters: Annotated[int, Field(ge=0, le=512)] = 144
    """The size of the filter bank, whose class statistics vote beside the classifier network.
    Colour images get a third more filters."""
    modulated: Annotated[Layers, Field(max_length=6)] = ()
    """The channels of the generator for photos, from its coarsest grid to its finest. If given, it
    and a critic on a frozen ResNet-18 take the place of `generator` and `critic`."""
    encodes: bool = True
    """Have an encoder, which gives z. A GAN has none."""
    class_input: bool = True
    """Give the generator the class."""
    conditional_critic: bool = True
    """Give the critic the class and the task."""
    task_from: Literal["image", "latent"] = "image"
    """Infer the task from the classifier's features, or from z as the paper does."""

    @model_validator(mode="after")
    def _check_generator(self) -> Self:
        if not self.generator.coarse:
            raise ValueError("generator.coarse needs at least one layer")
        return self


class Training(Section):
    """The budget for a task, and how it is run."""

    epochs: Annotated[float, Field(gt=0, le=1e6)] = 9
    """Passes over a task's images, within `min_steps` and `max_steps`."""
    min_steps: Steps = 300
    """The fewest steps for a task, however small. The first task gets twice this."""
    max_steps: Steps = 8000
    """The most steps for a task, however large. Overrides `min_steps`."""
    batch: Annotated[int, Field(ge=4 * GRAIN, le=16_384, multiple_of=GRAIN)] = 128
    """Images in a step, real and replayed, over all replicas."""
    optimizer: Literal["muon", "adam"] = "muon"
    """What moves the kernels. Adam moves the other weights."""
    learning_rate: PositiveFloat = 0.003
    """The peak rate."""
    decay: bool = True
    """Warm the rate up, then lower it to zero by the end of each stage."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` takes bfloat16 where the hardware computes in it."""
    xla: bool = True
    """Compile with XLA on GPUs. CPUs never use it."""
    checkpoint_seconds: NonNegativeFloat = 20
    """The time between checkpoints."""
    curve_points: Count = 10
    """How often in a task the losses and accuracies are recorded."""


class Replay(Section):
    """Images of earlier tasks, generated by the previous model."""

    enabled: bool = True
    """Without replay the model forgets."""
    share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Replay's share of a batch; if unset, a half, or three eighths in a task of over 1,000 steps.
    Its weight in the losses is the old classes' share of all."""
    anchor: NonNegativeFloat = 1.0
    """The weight that holds the generator to its previous output at the same z. At 0, replay is
    autoencoded like real data."""
    labels: Literal["generated", "predicted"] = "generated"
    """Label replay with the class that it was generated from, or by the previous classifier."""


class Prior(Section):
    """The distribution of z that generation and replay draw from."""

    components: Annotated[int, Field(ge=0, le=1000)] = 10
    """The most Gaussians fitted to a class; four times this for a task without labels. At 0 the
    prior is N(0, I)."""
    images_per_component: PositiveInt = 50
    """The fewest images behind a Gaussian. Smaller classes are shrunk toward their task."""


class Dream(Section):
    """The evidence lower bound (eq. 16 to 20)."""

    kl_weight: NonNegativeFloat = 0.3
    """The weight of the KL term on z."""
    categorical_kl_weight: NonNegativeFloat = 0.0
    """The weight of the KL terms on the class and the task."""
    unlabelled_weight: NonNegativeFloat = 1.0
    """β in eq. 18."""
    temperature: PositiveFloat = 0.5
    """Of the Gumbel-softmax (eq. 4)."""
    disentangle: bool = False
    """Replace the KL term on z with γ |KL − C| (section 5.3), and add the total correlation."""
    gamma: PositiveFloat = 4.0
    """γ of disentangled training."""
    capacity: tuple[NonNegativeFloat, NonNegativeFloat] = (0.5, 25.0)
    """C at the start and at the end of a task, in nats."""
    total_correlation: NonNegativeFloat = 0.004
    """The weight, for each pixel value, of the dependence among disentangled latents."""


class Classifier(Section):
    """Supervision of the class and the task (eq. 6 and 7)."""

    reconstructions: Share = 0.5
    """The share of new images also shown as the generator reconstructs them. Only these compete
    with replay, so that blur does not come to mean "old". At 0 the real images compete."""
    sharpening: NonNegativeFloat = 2.5
    """The strongest unsharp mask on the generated images that the classifier sees. Some are blurred
    instead."""
    detail: NonNegativeFloat = 1.5
    """The most, as a multiple, of the detail that reconstruction loses which is added to the
    generated images that the classifier sees."""
    real_weight: NonNegativeFloat = 8.0
    """The weight of telling the new classes apart on real images, relative to reconstructions."""
    distillation: Share = 0.8
    """The share of a replayed image's loss that follows the previous classifier, not its label."""
    feature_distillation: NonNegativeFloat = 1.0
    """The weight that holds the classifier's features on replay to the previous ones."""
    temperature: PositiveFloat = 3.0
    """Of distillation."""
    weight_decay: NonNegativeFloat = 0.4
    """How fast the kernels return to the previous model's, or to zero in the first task."""
    task_weight: NonNegativeFloat = 0.1
    """The weight of the task's cross-entropy (eq. 6)."""
    consistency: NonNegativeFloat = 1.0
    """The weight of training on distorted unlabelled images against confident predictions."""
    confidence: Share = 0.9
    """The probability above which a prediction is confident."""
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.03
    """The largest random translation, as a share of the side."""
    distort_after: PositiveFloat | None = 30
    """Also rotate, zoom and cut out, when each labelled image is seen more often than this."""


class Wake(Section):
    """The adversarial phase (eq. 15). For photos, only `share` and `weight` apply."""

    every: PositiveInt = 3
    """Wake on every n-th step."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of the batch that the wake phase uses."""
    weight: NonNegativeFloat = 4.0
    """The weight of the generator's adversarial loss. At 0 there is no wake phase."""
    penalty: NonNegativeFloat = 10.0
    """λ, the weight of the gradient penalty."""
    fakes: Literal["reconstructions", "prior"] = "reconstructions"
    """Draw z for new images from their posterior, or from N(0, I)."""
    shared_optimizer: bool = True
    """Move the generator with the dream phase's optimiser, so that `weight` sets the balance."""


class Photo(Section):
    """Drawing photos, with `model.modulated`."""

    enabled: bool | None = None
    """Take the preset's settings for photos. If unset, wherever the backbone comes from the Hub."""
    feature_weight: NonNegativeFloat = 0.125
    """The weight, for each pixel value, of the error in the critic's frozen features."""
    spectral_weight: NonNegativeFloat = 0.2
    """The weight of the error in the power spectrum, beside that in the features."""
    zoom: Annotated[float, Field(ge=1, le=8)] = 2.0
    """The critic sees a random part of each image, enlarged by up to this factor."""
    outline_steps: Annotated[int, Field(ge=0, le=1_000_000)] = 100
    """Steps on the pixels alone, in the first task. A critic from the start leaves z unused."""


class Triplet(Section):
    """Latent partitioning (eq. 3 of the triplet paper)."""

    weight: NonNegativeFloat = 0.0
    """The weight of the triplet loss."""
    margin: NonNegativeFloat = 3.0
    """How much farther a negative must be than a positive."""
    count: Annotated[int, Field(gt=0, le=4096, multiple_of=GRAIN)] = 8
    """Triplets in a step."""
    common_layer: PositiveInt = 1
    """How many of the generator's layers come before the common latent space."""
    partition_share: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of a task's steps spent on partitioning."""
    warmup_share: Share = 0.25
    """The share of partitioning in which the front layers learn at a tenth of the rate."""


class Ewc(Section):
    """Elastic weight consolidation."""

    weight: NonNegativeFloat = 1000.0
    """The weight of the quadratic penalty."""
    samples: Count = 512
    """Images from which the Fisher information is estimated."""


class Gate(Section):
    """The check that `learn` makes before it keeps an update."""

    min_retention: Share = 0.6
    """Set an update aside if it leaves an old class less than this share of its first recall."""


class Config(Section):
    """Everything that determines a run."""

    tasks: tuple[str, ...] = ("sample:mnist", "sample:fashion")
    """The sources, in order, each as `[NAME=]SOURCE`."""
    method: str = "vaegan"
    """The learning method."""
    backbone: Annotated[str, BeforeValidator(_backbone_name)] = "auto"
    """The frozen pretrained network: `auto`, `none`, a known name, `hf://ORG/NAME` or a folder."""
    backbone_size: Annotated[int, Field(ge=16, le=256)] = 224
    """The side of the images that the backbone sees, where it takes more than one."""
    generator: bool = True
    """Learn to encode z and to draw. Without a backbone, only the generator keeps old classes."""
    preset: PresetName = "standard"
    """The trade between time and quality."""
    seed: Seed = 0
    """The source of all randomness."""
    shape: Annotated[tuple[Side, Side, Channels], _listed("x")] | None = None
    """The height, width and channels that the generator draws; chosen from the sources if unset."""
    split: Count | None = None
    """Cut the one source into this many tasks."""
    dirichlet: PositiveFloat | None = None
    """Cut by Dirichlet shares with this concentration, instead of by class."""
    labels: Annotated[tuple[LabelCount, ...], _listed(",")] | None = None
    """The labels to keep, for every task or for each: a count, `none` or `all`."""
    classes: Literal["shared", "new"] | None = None
    """Whether a source's bare integer labels are the model's classes of the same names."""
    joint: bool = False
    """Merge all the tasks into one. That keeps the old data, so it is an upper bound."""

    data: Data = Data()
    model: Architecture = Architecture()
    training: Training = Training()
    replay: Replay = Replay()
    prior: Prior = Prior()
    dream: Dream = Dream()
    classifier: Classifier = Classifier()
    wake: Wake = Wake()
    photo: Photo = Photo()
    triplet: Triplet = Triplet()
    ewc: Ewc = Ewc()
    gate: Gate = Gate()

    def anonymous(self) -> Config:
        """Return the settings without the paths in them, as a model stores them."""
        data = self.data.model_copy(update={"tfds_dir": None})
        backbone = Path(self.backbone).resolve().name if self._has_backbone_path else self.backbone
        return self.model_copy(update={"tasks": (), "data": data, "backbone": backbone})

    @property
    def _has_backbone_path(self) -> bool:
        return "/" in self.backbone and not self.backbone.startswith("hf://")

    def weight_settings(self) -> dict[str, Any]:
        """Return the settings that decide the weights, once the tasks' images are given."""
        data_choices = ("tasks", "split", "dirichlet", "labels", "classes", "joint", "data")
        parts = ("backbone", "backbone_size", "generator")  # A model's parts speak for themselves.
        ignored = dict.fromkeys((*data_choices, *parts, "preset", "gate"), True)
        within = {
            "training": {"checkpoint_seconds"},
            "model": {"encodes", "filters"},
            "photo": {"enabled"},
        }
        if not self.dream.disentangle:
            within["dream"] = {"total_correlation"}
        if not self.model.modulated:
            within["model"].add("modulated")
            ignored["photo"] = True
        return self.model_dump(exclude={**within, **ignored})

    @model_validator(mode="after")
    def _check_scenario(self) -> Self:
        if self.dirichlet and not self.split:
            raise ValueError("dirichlet needs split, the number of tasks")
        if self.model.modulated and not self.model.encodes:
            raise ValueError("the generator for photos needs an encoder")
        if self.backbone == "none" and not self.generator:
            raise ValueError(
                "without a backbone, the model needs its generator to keep old classes"
            )
        return self
