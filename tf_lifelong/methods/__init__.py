"""The learning methods. To add one, subclass `Method` and name it here and in the settings."""

from tf_lifelong.methods.ewc import Ewc
from tf_lifelong.methods.gan_replay import GanReplay
from tf_lifelong.methods.shared.stages import Method
from tf_lifelong.methods.triplet import TripletPartitioning
from tf_lifelong.methods.vae_replay import Vae
from tf_lifelong.methods.vaegan import LifelongVaegan

METHODS: dict[str, type[Method]] = {
    "vaegan": LifelongVaegan,
    "joint": LifelongVaegan,
    "triplet": TripletPartitioning,
    "finetune": Vae,
    "vae-replay": Vae,
    "ewc": Ewc,
    "gan-replay": GanReplay,
}
