"""Messages between a worker and its sandbox, both of which are opfuzz's own processes."""

import io
import pickle
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import as_bytes, dtype_name, torch_dtype


def send(connection: Connection, message: object) -> None:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    # torch pickles a tensor slowly, or through shared memory, which a killed process leaks.
    pickler.dispatch_table = {Tensor: _reduce}
    pickler.dump(message)
    connection.send_bytes(buffer.getbuffer())


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())


def _reduce(tensor: Tensor) -> Any:
    data = bytearray(as_bytes(tensor).numpy().data)
    return _rebuild, (data, dtype_name(tensor.dtype), tuple(tensor.shape))


def _rebuild(data: bytearray, dtype: str, shape: tuple[int, ...]) -> Tensor:
    if not data:
        return torch.empty(shape, dtype=torch_dtype(dtype))
    return torch.frombuffer(data, dtype=torch_dtype(dtype)).reshape(shape).clone()
