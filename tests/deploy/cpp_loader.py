"""Run requests in TensorFlow's C++ SavedModel loader with XLA disabled, as TF-Serving does.

It needs a process that has not imported TensorFlow. Stdin takes a pickled list of
(folder, feeds, fetches); stdout gives, for each, the fetched arrays or (status code, message).
"""

import ctypes
import pickle
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

DTYPES = {1: "float32", 3: "int32", 4: "uint8"}
STRING = 7

wheel = Path(find_spec("tensorflow").origin).parent
ctypes.CDLL(wheel / "libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(wheel / "libtensorflow_cc.so.2", ctypes.RTLD_GLOBAL)


class Handle(c_void_p):
    """A pointer that ctypes does not turn into an integer, which it would cut to 32 bits."""


class Port(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def call(name, *arguments, returns=Handle):
    function = getattr(library, name)
    function.restype = returns
    return function(*arguments)


@cache
def load(folder):
    graph, status, tags = call("TF_NewGraph"), call("TF_NewStatus"), (c_char_p * 1)(b"serve")
    arguments = call("TF_NewSessionOptions"), None, folder.encode(), tags, 1, graph, None, status
    session = call("TF_LoadSessionFromSavedModel", *arguments)
    assert session, call("TF_Message", status, returns=c_char_p)
    return graph, session


def ports(graph, names):
    found = [
        Port(call("TF_GraphOperationByName", graph, operation.encode()), int(index))
        for operation, index in (name.split(":") for name in names)
    ]
    return (Port * len(found))(*found)


def to_tensor(array):
    (dtype,) = (code for code, name in DTYPES.items() if name == array.dtype)
    shape = (c_int64 * array.ndim)(*array.shape)
    tensor = call("TF_AllocateTensor", dtype, shape, array.ndim, c_size_t(array.nbytes))
    ctypes.memmove(call("TF_TensorData", tensor), array.tobytes(), array.nbytes)
    return tensor


def from_tensor(tensor):
    data, dtype = call("TF_TensorData", tensor), call("TF_TensorType", tensor, returns=c_int)
    if dtype == STRING:
        size = call("TF_StringGetSize", data, returns=c_size_t)
        return ctypes.string_at(call("TF_StringGetDataPointer", data), size)
    rank = call("TF_NumDims", tensor, returns=c_int)
    shape = [call("TF_Dim", tensor, axis, returns=c_int64) for axis in range(rank)]
    content = ctypes.string_at(data, call("TF_TensorByteSize", tensor, returns=c_size_t))
    return np.frombuffer(content, DTYPES[dtype]).reshape(shape)


def run(folder, feeds, fetches):
    (graph, session), status = load(folder), call("TF_NewStatus")
    values, results = (Handle * len(feeds))(*map(to_tensor, feeds.values())), Handle * len(fetches)
    inputs = ports(graph, feeds), values, len(feeds)
    outputs = ports(graph, fetches.values()), results(), len(fetches)
    call("TF_SessionRun", session, None, *inputs, *outputs, None, 0, None, status)
    if code := call("TF_GetCode", status, returns=c_int):
        return code, call("TF_Message", status, returns=c_char_p).decode()
    return dict(zip(fetches, map(from_tensor, outputs[1]), strict=True))


if __name__ == "__main__":
    call("_ZN10tensorflow21DisableXlaCompilationEv", returns=None)
    pickle.dump([run(*request) for request in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
