"""Tensors that overlap, repeat their elements, have many dimensions or have no element."""

import re
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import RankTest, case, on_ranks


def peak_resident_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


class Overlaps(RankTest):
    @on_ranks()
    def test_all_gather_into_one_tensor_listed_twice(self, rank):
        dist.all_gather([output := torch.zeros(2), output], torch.ones(2))
        self.assert_holds(output, 1)

    @on_ranks()
    def test_all_gather_whose_input_is_in_the_list(self, rank):
        mine = torch.full((2,), float(rank))
        dist.all_gather(parts := [mine if each == rank else torch.full((2,), 9.0) for each in range(2)], mine)
        self.assert_holds(torch.cat(parts), [0, 0, 1, 1])

    @on_ranks()
    def test_all_gather_whose_input_is_every_entry(self, rank):
        dist.all_gather([tensor := torch.ones(2), tensor], tensor)
        self.assert_holds(tensor, 1)

    @on_ranks()
    def test_all_gather_into_tensor_in_place(self, rank):
        whole = torch.arange(4.0) + 10 * rank
        dist.all_gather_into_tensor(whole, whole.chunk(2)[rank])
        self.assert_holds(whole, [0, 1, 12, 13])

    @on_ranks()
    def test_reduce_scatter_in_place(self, rank):
        for count in (4, 1 << 20):
            with case(count=count):
                whole = torch.arange(count) + rank
                dist.reduce_scatter_tensor(mine := whole.chunk(2)[rank], whole)
                self.assert_holds(mine, (2 * torch.arange(count) + 1).chunk(2)[rank])

    @on_ranks()
    def test_all_to_all_in_place(self, rank):
        for count in (4, 1 << 20):
            with case(count=count):
                inputs = [torch.arange(count) + count * each for each in range(2)]
                dist.all_to_all_single(tensor := inputs[rank].clone(), tensor)
                self.assert_holds(tensor, torch.cat([each.chunk(2)[rank] for each in inputs]))

    @on_ranks()
    def test_two_pending_all_reduces_of_one_tensor(self, rank):
        """What the tensor then holds is unspecified."""
        tensor = torch.ones(1 << 20)
        for work in [dist.all_reduce(tensor, async_op=True) for _ in range(2)]:
            self.assertTrue(work.wait())
        self.assert_works()


class Shapes(RankTest):
    @on_ranks()
    def test_all_reduce_of_an_expanded_tensor(self, rank):
        with self.assertRaises((RuntimeError, ValueError)):
            dist.all_reduce((element := torch.ones(1)).expand(4))
        self.assert_holds(element, 1)
        self.assert_works()

    @on_ranks()
    def test_broadcast_from_an_expanded_tensor(self, rank):
        dist.broadcast(tensor := torch.zeros(4) if rank else torch.ones(1).expand(4), 0)
        self.assert_holds(tensor, 1)

    @on_ranks()
    def test_all_reduce_of_a_strided_view(self, rank):
        dist.all_reduce((tensor := torch.ones(2, 4))[:, ::2])
        self.assert_holds(tensor, [[2, 1, 2, 1]] * 2)

    @on_ranks()
    def test_nine_permuted_dimensions(self, rank):
        values = torch.arange(512.0).view([2] * 9)
        dist.all_reduce((tensor := values + rank).transpose(0, 8))
        self.assert_holds(tensor, 2 * values + 1)

    @on_ranks()
    def test_twelve_dimensions_that_cannot_be_merged(self, rank):
        values = torch.arange(4096.0).view([2] * 12)
        backwards = list(reversed(range(12)))
        tensor = values.permute(backwards).contiguous().permute(backwards) if rank else values.clone()
        dist.all_reduce(tensor, async_op=True).wait()
        self.assert_holds(tensor, 2 * values)

    @on_ranks()
    def test_no_dimension(self, rank):
        dist.all_gather_into_tensor(both := torch.zeros(2), scalar := torch.tensor(1.0 + rank))
        self.assert_holds(both, [1, 2])
        dist.all_reduce(scalar)
        self.assertEqual(scalar.item(), 3)

    @on_ranks()
    def test_empty_tensor(self, rank):
        dist.all_reduce(empty := torch.empty(0, 3))
        dist.all_to_all_single(empty, torch.empty(0, 3), [0, 0], [0, 0])
        dist.broadcast(empty, 0)
        dist.all_gather([empty.clone(), empty.clone()], empty)
        dist.send(empty, 0) if rank else dist.recv(empty, 1)
        self.assertEqual(empty.shape, (0, 3))
        self.assert_works()

    @on_ranks()
    def test_equal_counts_in_differing_shapes(self, rank):
        dist.all_reduce(tensor := torch.ones((2, 6) if rank else (12,)))
        self.assert_holds(tensor, 2)

    @on_ranks()
    def test_a_parameter_that_requires_a_gradient(self, rank):
        weight = torch.nn.Parameter(torch.full((2, 3), 1.0 + rank))
        dist.all_gather(parts := [torch.zeros(2, 3), torch.zeros(2, 3)], weight)
        self.assertEqual([part.requires_grad for part in parts], [False, False])
        dist.broadcast(weight, 1)
        self.assert_holds(weight.detach(), 2)

    @on_ranks()
    def test_tensors_made_in_inference_mode(self, rank):
        with torch.inference_mode():
            parts = [torch.zeros(2, 3).T, torch.zeros(2, 3).T]
            dist.all_gather(parts, torch.full((3, 2), 1.0 + rank), async_op=True).get_future().wait()
        self.assertEqual([part.unique().item() for part in parts], [1, 2])

    @on_ranks()
    def test_contiguous_tensors_are_not_copied(self, rank):
        whole, part = torch.ones(32 << 20), torch.ones(16 << 20)
        before = peak_resident_bytes()
        dist.all_reduce(whole)
        dist.broadcast(whole, 0)
        dist.reduce_scatter_tensor(part, whole)
        dist.all_gather_into_tensor(whole, part)
        dist.send(whole, 0) if rank else dist.recv(whole, 1)
        self.assertLess(peak_resident_bytes() - before, part.nbytes * 3 // 4)
        self.assertEqual((whole.min(), whole.max()), (4, 4))
