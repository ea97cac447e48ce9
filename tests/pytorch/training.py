"""Small seeded programs on the default group. Each returns tensors that must not depend on the backend."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH = 30  # Not a multiple of 4, so that shards are uneven.
STEPS = 4


def model():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(4)))


def batches(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(2, 8, WIDTH, generator=generator).unbind() for _ in range(STEPS)]


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def weights(module):
    return [whole(weight) for weight in module.parameters()]


def train(module, seed):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5, momentum=0.5)
    losses = []
    for inputs, targets in batches(seed):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(module(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return {"losses": losses, "weights": weights(module)}


def ddp(rank):
    module = model()
    with torch.no_grad():
        module[0][0].weight += rank  # DDP must replace it with rank 0's.
    return train(nn.parallel.DistributedDataParallel(module, bucket_cap_mb=0.004), seed=rank)


def sharded(module, mesh):
    for part in (*module, module):
        fully_shard(part, mesh=mesh)
    return module


def fsdp2(rank):
    return train(sharded(model(), dist.init_device_mesh("cpu", (dist.get_world_size(),))), seed=rank)


def fsdp2_with_tensor_parallel(rank):
    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    plan = {f"{layer}.0": RowwiseParallel() if layer % 2 else ColwiseParallel() for layer in range(4)}
    module = parallelize_module(model(), mesh["tensor"], plan)
    return train(fully_shard(module, mesh=mesh["data"]), seed=mesh["data"].get_local_rank())


def dtensor(rank):
    """Every change of placements on a 2-D mesh, and a product with its gradient."""
    mesh = dist.init_device_mesh("cpu", (2, 2))
    torch.manual_seed(0)
    matrix = torch.randn(7, 9)
    choices = [Replicate(), Shard(0), Shard(1)]
    layouts = [[first, second] for first in choices for second in choices]
    shards = []
    for source in layouts:
        spread = distribute_tensor(matrix + rank, mesh, source)
        torch.testing.assert_close(spread.full_tensor(), matrix)
        shards += [spread.redistribute(mesh, target).to_local().clone() for target in layouts]
    left = distribute_tensor(matrix, mesh, [Shard(0), Shard(1)]).requires_grad_()
    product = left @ distribute_tensor(matrix.T.contiguous(), mesh, [Replicate(), Shard(0)])
    product.full_tensor().square().sum().backward()
    torch.testing.assert_close(whole(product), matrix @ matrix.T)
    return {"shards": shards, "product": whole(product), "gradient": whole(left.grad)}


def pipeline(rank):
    """One stage on each of four ranks, under two schedules."""
    results = {}
    for kind in (ScheduleGPipe, Schedule1F1B):
        layer, losses = model()[rank], []
        schedule = kind(PipelineStage(layer, rank, 4, torch.device("cpu")), 4, loss_fn=nn.functional.mse_loss)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.5)
        for inputs, targets in batches(0):
            optimizer.zero_grad()
            if rank == 3:
                schedule.step(target=targets, losses=losses)
            else:
                schedule.step(*([inputs] if rank == 0 else []))
            optimizer.step()
        assert not torch.equal(layer[0].weight, model()[rank][0].weight), "no gradient reached this stage"
        results[kind.__name__] = {"losses": [loss.detach() for loss in losses], "weights": weights(layer)}
    return results


def checkpoint(rank, folder):
    """Saves a model from a flat mesh, at once and in the background, and trains on from each on a 2-D one."""
    saved = sharded(model(), dist.init_device_mesh("cpu", (4,)))
    trained = train(saved, seed=rank)["weights"]
    dcp.save(saved.state_dict(), checkpoint_id=folder / "blocking")
    dcp.async_save(saved.state_dict(), checkpoint_id=folder / "background").result()
    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    results = {}
    for name in ("blocking", "background"):
        loaded = sharded(model(), mesh)
        dcp.load(state := loaded.state_dict(), checkpoint_id=folder / name)
        loaded.load_state_dict(state)
        torch.testing.assert_close(weights(loaded), trained, rtol=0, atol=0)
        results[name] = train(loaded, seed=10 + rank)
    return results
