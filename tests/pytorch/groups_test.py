"""Making and destroying groups."""

import gc
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from commands import free_port
from ranks import BACKEND, CALL_TIMEOUT, RankTest, job_folder, on_ranks, run_ranks, store
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def threads_and_descriptors():
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))


class Groups(RankTest):
    @on_ranks()
    def test_cost_of_ten_groups(self, rank):
        dist.barrier()
        before = threads_and_descriptors()
        for _ in range(10):
            dist.barrier(dist.new_group([0, 1]))
        self.assertEqual(threads_and_descriptors(), before)

    @on_ranks()
    def test_start_again_in_the_same_store(self, rank):
        shared = dist.PrefixStore("again", store())
        for _ in range(5):
            dist.barrier()
            dist.destroy_process_group()
            dist.init_process_group(BACKEND, store=shared, rank=rank, world_size=2, timeout=CALL_TIMEOUT)
            self.assert_works()
            self.assert_works(dist.new_group([0, 1]))

    @on_ranks(4)
    def test_mesh_and_checkpoint(self, rank):
        mesh, values = dist.init_device_mesh("cpu", (2, 2)), torch.arange(16.0).view(4, 4)
        self.assertEqual(dist.get_backend(mesh.get_group(0)), BACKEND)
        saved = distribute_tensor(values, mesh, [Shard(0), Shard(1)])
        self.assert_holds(saved.redistribute(mesh, [Shard(1), Replicate()]).full_tensor(), values)
        dcp.save({"x": saved}, checkpoint_id=job_folder() / "checkpoint")
        loaded = distribute_tensor(torch.zeros(4, 4), mesh, [Shard(1), Replicate()])
        dcp.load({"x": loaded}, checkpoint_id=job_folder() / "checkpoint")
        self.assert_holds(loaded.full_tensor(), values)

    def use_overlapping_groups(self, rank):
        for members in ([0, 1], [1, 2], [0, 2], [1], [0, 1]):
            group = dist.new_group(members, backend=BACKEND)
            if rank in members:
                self.assertEqual(dist.get_backend(group), BACKEND)
                dist.all_gather(parts := [torch.tensor([-1]) for _ in members], torch.tensor([rank]), group)
                self.assert_holds(torch.cat(parts), members)
                dist.broadcast(tensor := torch.tensor([rank]), members[-1], group)
                self.assert_holds(tensor, members[-1])
        self.assert_works()

    @on_ranks(3)
    def test_overlapping_groups(self, rank):
        self.use_overlapping_groups(rank)

    @on_ranks(3, "gloo")
    def test_subgroups_under_a_gloo_default_group(self, rank):
        self.use_overlapping_groups(rank)

    @on_ranks()
    def test_a_gloo_subgroup(self, rank):
        self.assert_works(dist.new_group(backend="gloo"))
        self.assert_works()

    @on_ranks(3)
    def test_members_in_another_order(self, rank):
        group = dist.new_group([2, 0, 1], sort_ranks=False)
        dist.all_gather_into_tensor(gathered := torch.zeros(3, dtype=torch.int64), torch.tensor([rank]), group)
        self.assert_holds(gathered, [2, 0, 1])

    @on_ranks()
    def test_groups_of_the_same_ranks_match_apart(self, rank):
        groups, tensors = [dist.new_group([0, 1]) for _ in range(2)], [torch.ones(1), torch.ones(2) * 10]
        for work in [dist.all_reduce(tensors[each], group=groups[each], async_op=True) for each in (rank, 1 - rank)]:
            work.wait()
        self.assert_holds(torch.cat(tensors), [2, 20, 20])

    @on_ranks()
    def test_destroying_a_subgroup_leaves_the_others(self, rank):
        first, second = dist.new_group([0, 1]), dist.new_group([0, 1])
        self.assert_works(first)
        dist.destroy_process_group(first)
        self.assert_works(second)
        self.assert_works()

    @on_ranks()
    def test_destroying_finishes_pending_collectives(self, rank):
        work = dist.all_reduce(tensor := torch.ones(1 << 22), async_op=True)
        dist.destroy_process_group()
        work.wait()
        self.assert_holds(tensor, 2)

    @on_ranks()
    def test_gradients_in_the_buckets_of_ddp_outlive_their_group(self, rank):
        layer = torch.nn.Linear(1024, 512, bias=False)
        model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
        for _ in range(3):  # DDP makes its buckets again after the first step.
            model.zero_grad()
            model(torch.full((1024,), 1.0 + 2 * rank)).sum().backward()
            self.assert_holds(layer.weight.grad, 2)
        dist.destroy_process_group()
        del model
        gc.collect()
        self.assert_holds(layer.weight.grad.add_(1), 3)

    @on_ranks(1)
    def test_one_rank(self, rank):
        self.assert_works()
        dist.all_gather_into_tensor(output := torch.zeros(2), torch.ones(2))
        self.assert_holds(output, 1)

    def test_start_at_a_tcp_address(self):
        address = f"tcp://127.0.0.1:{free_port()}"

        def start(rank):
            dist.init_process_group(BACKEND, address, CALL_TIMEOUT, 2, rank)
            self.assert_works()

        run_ranks(start, backend=None)
