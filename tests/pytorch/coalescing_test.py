"""The forms that make several calls as one, and the functional collectives."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from ranks import RankTest, on_ranks

CPU = torch.device("cpu")


class Coalescing(RankTest):
    @on_ranks()
    def test_functional_and_coalesced(self, rank):
        x, world = torch.arange(2.0) + 10 * rank, dist.group.WORLD
        self.assert_holds(torch.cat(funcol.all_reduce_coalesced([x, x + 1], "sum", world)), [10, 12, 12, 14])
        self.assert_holds(torch.cat(funcol.all_gather_into_tensor_coalesced([x, x[1:]], world)), [0, 1, 10, 11, 1, 11])
        parts = funcol.reduce_scatter_tensor_coalesced([x + 1, x + 2], "sum", [0, 0], world)
        self.assert_holds(torch.cat(parts), [12 + 2 * rank, 14 + 2 * rank])
        self.assert_holds(funcol.all_to_all_single(x, None, None, world).wait(), [rank, 10 + rank])
        self.assert_holds(funcol.all_reduce(x, "avg", world).wait(), [5, 6])
        self.assert_holds(funcol.broadcast(x, 1, world).wait(), [10, 11])

    @on_ranks()
    def test_a_tensor_that_is_listed_twice_is_summed_once(self, rank):
        for count in (4, 1 << 20):
            x = torch.ones(count) + rank
            dist.all_reduce_coalesced([x, torch.ones(1), x, x[count // 2 :]])
            self.assert_holds(x.unique(), [3])

    def all_reduces(self, rank, **options):
        tensors = [torch.ones(2) + rank, torch.ones(1 << 18) * rank, torch.ones(3, 2).T]
        with dist._coalescing_manager(**options) as manager:
            for tensor in tensors:
                dist.all_reduce(tensor)
        manager.wait()
        self.assertEqual([tensor.unique().item() for tensor in tensors], [3, 1, 2])

    @on_ranks()
    def test_coalescing_manager(self, rank):
        self.all_reduces(rank)
        self.all_reduces(rank, async_ops=True)

    @on_ranks()
    def test_coalescing_manager_with_a_device(self, rank):
        self.all_reduces(rank, device=CPU)
        self.all_reduces(rank, device=CPU, async_ops=True)

    @on_ranks()
    def test_coalesced_all_gather_into_tensor(self, rank):
        outputs = [torch.zeros(2), torch.zeros(8)[::2]]
        with dist._coalescing_manager(async_ops=True) as manager:
            dist.all_gather_into_tensor(outputs[0], torch.tensor([1.0 + rank]))
            dist.all_gather_into_tensor(outputs[1], torch.tensor([3.0, 4.0]) + 2 * rank)
        manager.wait()
        self.assert_holds(torch.cat(outputs), [1, 2, 3, 4, 5, 6])

    @on_ranks()
    def test_coalesced_reduce_scatter_tensor(self, rank):
        outputs = [torch.zeros(1), torch.zeros(4)[::2]]
        with dist._coalescing_manager(async_ops=True) as manager:
            for output in outputs:
                dist.reduce_scatter_tensor(output, torch.arange(2.0 * len(output)) + rank, dist.ReduceOp.MAX)
        manager.wait()
        self.assert_holds(torch.cat(outputs), [[1, 1, 2], [2, 3, 4]][rank])

    @on_ranks()
    def test_future_of_a_coalesced_call(self, rank):
        future = dist.all_reduce_coalesced([torch.ones(1), torch.ones(2) + rank], async_op=True)
        self.assertEqual([tensor.tolist() for tensor in future.wait()], [[2], [3, 3]])
