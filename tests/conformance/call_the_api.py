"""Call the API in this process, and print what each call changed in it. See test_process.py."""

import ctypes
import gc
import json
import logging
import os
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

ALLOCATOR_CALLS = []
sys.addaudithook(
    lambda event, args: (
        event == "ctypes.dlsym" and args[1] == "mallopt" and ALLOCATOR_CALLS.append(1)
    )
)
UNTOUCHED_TENSORFLOW = {
    "intra-op threads": 0,
    "inter-op threads": 0,
    "TF32": True,
    "XLA": "",
    "graph options": {"disable_model_pruning": False, "disable_meta_optimizer": False},
    "dtype policy": "float32",
    "floatx": "float32",
    "TensorFlow's log level": logging.NOTSET,
}


def native_environment():
    """Return the environment as a child process gets it, which os.environ does not always show."""
    entries, variables = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ"), {}
    for entry in iter(iter(entries).__next__, None):
        name, _, value = os.fsdecode(entry).partition("=")
        variables[f"native ${name}"] = value
    return variables


def tensorflow_state():
    if "tensorflow" not in sys.modules:
        return UNTOUCHED_TENSORFLOW
    import keras
    import tensorflow as tf

    return {
        "intra-op threads": tf.config.threading.get_intra_op_parallelism_threads(),
        "inter-op threads": tf.config.threading.get_inter_op_parallelism_threads(),
        "TF32": tf.config.experimental.tensor_float_32_execution_enabled(),
        "XLA": tf.config.optimizer.get_jit(),
        "graph options": tf.config.optimizer.get_experimental_options(),
        "dtype policy": keras.config.dtype_policy().name,
        "floatx": keras.config.floatx(),
        "TensorFlow's log level": logging.getLogger("tensorflow").level,
    }


def state():
    loggers = logging.root, logging.getLogger("tf_lifelong")
    return {
        **{f"${name}": value for name, value in os.environ.items()},
        **native_environment(),
        **{f"logger {x.name}": (x.level, x.propagate, x.handlers[:]) for x in loggers},
        "disabled logging": logging.root.manager.disable,
        "warning hook": warnings.showwarning,
        "allocator": len(ALLOCATOR_CALLS),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "NumPy's errors": np.geterr(),
        **{f"threads of {pool['filepath']}": pool["num_threads"] for pool in threadpool_info()},
        **tensorflow_state(),
    }


def calls(data, backbone):
    """Make each call, and yield its name."""
    import tf_lifelong

    yield "import"
    settings = json.loads((data / "settings.json").read_text())
    first, second = data / "first.npz", data / "second.npz"
    unchecked = {"accept_forgetting": True, "accept_labels": True}
    for run, parts in (("photos", {"backbone": backbone, "generator": False}), ("plain", {})):
        model = tf_lifelong.train(first, out=run, **settings | parts)
        yield f"train {run}"
        model.encode(first)
        yield f"encode {run}"
        tf_lifelong.classify(run, first)
        yield f"classify {run}"
        tf_lifelong.learn(run, second, **unchecked)
        yield f"learn {run}"
        tf_lifelong.evaluate(run, first)
        yield f"evaluate {run}"
        tf_lifelong.report(run, first)
        yield f"report {run}"
        saved_model, _ = tf_lifelong.export(run, f"{run}-export", int8=True, encoder_only=True)
        yield f"export {run}"
        tf_lifelong.forget(run, task="second")
        yield f"forget {run}"
    model.generate(2)
    yield "generate"
    from tf_lifelong.deploy.server import Server

    with Server(saved_model.parent) as server, tf_lifelong.Client(server.address) as client:
        client.classify(first)
        yield "serve"
    yield "stop serving"


if __name__ == "__main__":
    before = state()
    for call in calls(Path.cwd(), sys.argv[1]):
        after = state()
        for name in sorted(before.keys() | after.keys()):
            newly_loaded = name.startswith("threads of") and name not in before
            if before.get(name) != after.get(name) and not newly_loaded:
                print(f"{call}: {name} went from {before.get(name)} to {after.get(name)}")
        before = after
    print("done")
