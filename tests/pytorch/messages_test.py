"""Sends and receives."""

import torch
import torch.distributed as dist
from ranks import RankTest, announce, on_ranks, wait_for


class Messages(RankTest):
    @on_ranks()
    def test_recv_into_larger_buffer(self, rank):
        if rank:
            return dist.send(torch.ones(4), 0)
        dist.recv(buffer := torch.zeros(8), 1)
        self.assert_holds(buffer, [1] * 4 + [0] * 4)

    @on_ranks(3)
    def test_recv_from_any_source(self, rank):
        if rank:
            return dist.send(torch.full((2,), rank), 0)
        buffer = torch.zeros(2, dtype=torch.int64)
        self.assertCountEqual([(dist.recv(buffer), buffer.tolist()) for _ in range(2)], [(1, [1, 1]), (2, [2, 2])])

    @on_ranks(3)
    def test_any_source_in_a_subgroup_is_a_global_rank(self, rank):
        pair = dist.new_group([1, 2])
        if rank == 2:
            dist.send(torch.ones(1), 1, pair)
        elif rank == 1:
            self.assertEqual(dist.recv(torch.zeros(1), group=pair), 2)

    @on_ranks()
    def test_irecv_from_any_source(self, rank):
        if rank:
            wait_for("posted")
            return dist.send(torch.ones(2), 0, tag=7)
        work = dist.irecv(buffer := torch.zeros(2), tag=7)
        self.assertFalse(work.is_completed())
        announce("posted")
        work.wait()
        self.assertEqual((work._source_rank(), buffer.tolist()), (1, [1, 1]))

    @on_ranks()
    def test_tags_choose_and_each_keeps_its_order(self, rank):
        tags = [5, 2**31 - 1, 5, 0]
        if rank:
            for work in [dist.isend(torch.tensor([index]), 0, tag=tag) for index, tag in enumerate(tags)]:
                work.wait()
            return
        for index in (3, 1, 0, 2):
            dist.recv(buffer := torch.tensor([-1]), 1, tag=tags[index])
            self.assert_holds(buffer, index)

    @on_ranks(3)
    def test_batch_isend_irecv_with_every_rank_and_itself(self, rank):
        inboxes = torch.zeros(3, 1 << 18)
        batch = [dist.P2POp(dist.isend, torch.full((1 << 18,), 10.0 * rank + peer), peer) for peer in range(3)]
        batch += [dist.P2POp(dist.irecv, inboxes[peer], peer) for peer in range(3)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        self.assertEqual([inbox.unique().item() for inbox in inboxes], [rank, 10 + rank, 20 + rank])

    @on_ranks(3)
    def test_batch_isend_irecv_that_a_rank_takes_no_part_in(self, rank):
        if rank:
            batch = [dist.P2POp(dist.irecv, inbox := torch.tensor([0]), 3 - rank)]
            for work in dist.batch_isend_irecv([*batch, dist.P2POp(dist.isend, torch.tensor([rank]), 3 - rank)]):
                work.wait()
            self.assert_holds(inbox, 3 - rank)
        self.assert_works()

    @on_ranks()
    def test_barrier_does_not_wait_for_a_receive(self, rank):
        work = dist.irecv(inbox := torch.tensor([-1]), 1 - rank)
        dist.barrier()
        dist.send(torch.tensor([rank]), 1 - rank)
        work.wait()
        self.assert_holds(inbox, 1 - rank)
