"""Stands in for NCCL in TRL's server mode. All but the movement of tensors stays TRL's and vLLM's.

The trainer calls `use_in_trainer`. The server is started with `--worker-extension-cls` set to `ServerExtension`.
"""

from datetime import timedelta

import torch
from vllm.distributed.utils import StatelessProcessGroup
from vllm.distributed.weight_transfer import nccl_engine, packed_tensor


class Link:
    def __init__(self, host, port, rank, size):
        self.group = StatelessProcessGroup.create(host=host, port=port, rank=rank, world_size=size)
        self._gloo = torch.distributed.ProcessGroupGloo(self.group.store, rank, size, timedelta(seconds=60))

    def broadcast(self, tensor, src):
        self._gloo.broadcast(tensor, src).wait()

    def destroy(self):
        self._gloo.shutdown()


def use_in_trainer():
    from trl.generation import vllm_client

    def connect(info):
        return Link(info["master_address"], info["master_port"], 0, info["world_size"])

    def send(iterator, group, src, post_iter_func, **_):
        for tensor in map(post_iter_func, iterator):
            group.broadcast(tensor.contiguous(), src)

    original = vllm_client.VLLMClient.init_communicator
    # A CUDA device with no index is accepted without CUDA being touched.
    vllm_client.VLLMClient.init_communicator = lambda client, device=None: original(client, "cuda")
    if vllm_client._HAS_STATEFUL_TRAINER_ENGINE:
        vllm_client.open_trainer_endpoint = connect
        vllm_client.packed_nccl_broadcast_producer = send
    else:
        nccl_engine.NCCLWeightTransferEngine.trainer_init = connect
        packed_tensor.packed_nccl_broadcast_producer = send


def _join(info, parallel):
    return Link(info.master_address, info.master_port, info.rank_offset + parallel.rank, info.world_size)


def _receive(iterator, group, src, post_unpack_func, **_):
    for name, (shape, dtype) in iterator:
        tensor = torch.empty(shape, dtype=dtype)
        group.broadcast(tensor, src)
        post_unpack_func([(name, tensor)])


class ServerExtension:
    """Naming this class makes the server's worker import this module, and so run the two lines below."""


nccl_engine.worker_init_process_group = _join
nccl_engine.packed_nccl_broadcast_consumer = _receive
