"""What torch_steps.py times. A workload takes a group, and returns a step that gives a tensor to check."""

import importlib
from collections.abc import Callable
from typing import Any

# By name, since the linters run without it.
torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")
fsdp: Any = importlib.import_module("torch.distributed.fsdp")
hooks: Any = importlib.import_module("torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks")
parallel: Any = importlib.import_module("torch.distributed.tensor.parallel")
nn: Any = torch.nn

RANKS = 2
HEAD_WIDTH = 64
CACHED_TOKENS = 64

Step = Callable[[], Any]
Workload = Callable[[Any], Step]


def mesh_of(group: Any) -> Any:
    """Meshes of the same ranks and names are equal, and DTensor's cache would use the first one's group for all."""
    return dist.DeviceMesh.from_group(group, "cpu", mesh_dim_names=(f"group{group.group_name}",))


def all_reduce(size: int, is_async: bool = False) -> Workload:
    def make(group: Any) -> Step:
        # These become infinite in time, which takes no longer to add.
        data = (torch.arange(size // 4) % 251).float() + dist.get_rank()

        def blocking() -> Any:
            dist.all_reduce(data, group=group)
            return data

        def waited() -> Any:
            dist.all_reduce(data, group=group, async_op=True).wait()
            return data

        return waited if is_async else blocking

    return make


def training(width: int, depth: int, is_sharded: bool = False) -> Workload:
    """An MLP with a batch of 8 for each rank, and SGD, under DDP or FSDP2."""

    def make(group: Any) -> Step:
        torch.manual_seed(0)
        model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(depth)))
        if is_sharded:
            mesh = mesh_of(group)
            for module in (*model, model):
                fsdp.fully_shard(module, mesh=mesh)
        else:
            model = nn.parallel.DistributedDataParallel(model, process_group=group, gradient_as_bucket_view=True)
            if dist.get_backend(group) == "fake":  # Its futures hold nothing, which DDP refuses.
                model.register_comm_hook(None, hooks.noop_hook)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        torch.manual_seed(1 + dist.get_rank())
        inputs, targets = torch.randn(8, width), torch.rand(8, width)

        def step() -> Any:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    return make


class Layer(nn.Module):  # type: ignore[misc]
    """A transformer layer that decodes one token. It has one of `parts` shards of each weight."""

    def __init__(self, width: int, parts: int) -> None:
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(width, width // parts, bias=False) for _ in range(3))
        self.o = nn.Linear(width // parts, width, bias=False)
        self.up = nn.Linear(width, 4 * width // parts, bias=False)
        self.down = nn.Linear(4 * width // parts, width, bias=False)
        heads = width // RANKS // HEAD_WIDTH
        self.keys, self.values = (torch.randn(1, heads, CACHED_TOKENS + 1, HEAD_WIDTH) for _ in range(2))

    def forward(self, x: Any, add_up: Callable[[Any], Any]) -> Any:
        functional = nn.functional
        normed = functional.rms_norm(x, x.shape[-1:])
        self.keys[:, :, -1] = self.k(normed).view(1, -1, HEAD_WIDTH)
        self.values[:, :, -1] = self.v(normed).view(1, -1, HEAD_WIDTH)
        query = self.q(normed).view(1, -1, 1, HEAD_WIDTH)
        attended = functional.scaled_dot_product_attention(query, self.keys, self.values)
        x = x + add_up(self.o(attended.reshape(1, -1)))
        return x + add_up(self.down(functional.gelu(self.up(functional.rms_norm(x, x.shape[-1:])))))


def decoding(width: int, depth: int, uses_dtensor: bool = False) -> Workload:
    """Tensor-parallel layers, with two all_reduces in each."""

    def make(group: Any) -> Step:
        torch.manual_seed(0)
        layers = [Layer(width, 1 if uses_dtensor else RANKS) for _ in range(depth)]
        token = torch.randn(1, width)
        if uses_dtensor:
            mesh = mesh_of(group)
            plan = {name: parallel.ColwiseParallel() for name in ("q", "k", "v", "up")}
            plan |= {name: parallel.RowwiseParallel() for name in ("o", "down")}
            for layer in layers:
                parallel.parallelize_module(layer, mesh, plan, src_data_rank=None)

        def add_up(x: Any) -> Any:
            if not uses_dtensor:
                dist.all_reduce(x, group=group)
            return x

        def step() -> Any:
            x = token
            with torch.no_grad():
                for layer in layers:
                    x = layer(x, add_up)
            return x

        return step

    return make


MODELS = {
    "DDP, 8 layers of 1024²": training(1024, 8),
    "DDP, 4 layers of 256²": training(256, 4),
    "FSDP2, 8 layers of 1024²": training(1024, 8, is_sharded=True),
    "TP decode, 8 layers of 512": decoding(512, 8),
    "TP decode through DTensor": decoding(512, 8, uses_dtensor=True),
}
