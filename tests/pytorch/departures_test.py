"""Ranks that leave, crash or fork, and groups that shrink without them."""

import os

import torch
import torch.distributed as dist
from ranks import RankTest, announce, crash, job_folder, leave, on_ranks, wait_for, wait_for_end_of, wait_until


def meet_then_crash(rank, *victims):
    """The victims crash once every rank has finished a barrier. The others return when they have gone."""
    dist.barrier()
    announce(f"met {rank}")
    if rank in victims:
        wait_for(*(f"met {each}" for each in range(dist.get_world_size())))
        crash()
    for victim in victims:
        wait_for_end_of(victim)


class Departures(RankTest):
    def pass_a_message(self, rank):
        tensor = torch.full((4,), float(rank))
        dist.send(tensor, 0) if rank else dist.recv(tensor, 1)
        self.assert_holds(tensor, 1)

    @on_ranks(3)
    def test_outsider_leaves_while_a_subgroup_works(self, rank):
        pair = dist.new_group([0, 1])
        if rank == 2:
            leave()
        wait_for_end_of(2)
        self.assert_works(pair)

    @on_ranks(3)
    def test_subgroup_made_after_an_outsider_left(self, rank):
        if rank == 2:
            leave()
        wait_for_end_of(2)
        self.assert_works(dist.new_group([0, 1], use_local_synchronization=True))

    @on_ranks(3)
    def test_send_between_two_after_a_third_left(self, rank):
        dist.barrier()
        if rank == 2:
            leave()
        wait_for_end_of(2)
        self.pass_a_message(rank)

    @on_ranks(3)
    def test_send_between_two_after_a_third_crashed(self, rank):
        meet_then_crash(rank, 2)
        try:
            self.pass_a_message(rank)
        except dist.DistBackendError as error:
            self.assertIn("peer_lost", str(error))

    @on_ranks()
    def test_sender_ends_without_closing(self, rank):
        """A send that has returned may not have been delivered, so the message can be lost with its sender."""
        if rank:
            wait_for("started")
            dist.send(torch.ones(4), 0)
            crash()
        announce("started")
        wait_for_end_of(1)
        try:
            self.pass_a_message(rank)
        except dist.DistBackendError as error:
            self.assertIn("peer_lost", str(error))

    @on_ranks()
    def test_sender_leaves_before_the_receive(self, rank):
        if rank == 0:
            wait_for_end_of(1)
        self.pass_a_message(rank)

    @on_ranks()
    def test_a_collective_that_needs_a_rank_that_left(self, rank):
        if rank:
            leave()
        with self.assert_fails(r"(?s)peer_lost.*rank 1"):
            dist.all_reduce(torch.ones(4))


class Forks(RankTest):
    @on_ranks()
    def test_data_loader_with_workers(self, rank):
        self.assert_holds(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0], 2)
        sums = []
        for batch in torch.utils.data.DataLoader(torch.arange(8.0) + rank, batch_size=2, num_workers=2):
            dist.all_reduce(batch)
            sums.append(batch)
        self.assert_holds(torch.cat(sums), 2 * torch.arange(8) + 1)
        self.assert_works()

    @on_ranks()
    def test_a_child_that_closes_all_leaves_its_parent_working(self, rank):
        import tutti_torch

        self.assert_holds(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0], 2)
        if (child := os.fork()) == 0:
            tutti_torch.close_all()
            os._exit(0)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.assert_works()

    @on_ranks()
    def test_death_of_a_rank_that_has_forked(self, rank):
        """The child lives until the death is noticed, so it must not keep its parent's connections open."""
        noticed = job_folder() / "noticed"
        dist.barrier()
        if rank and os.fork() == 0:
            try:
                wait_until(lambda: noticed.exists() or not job_folder().exists())
            finally:
                os._exit(0)
        meet_then_crash(rank, 1)
        with self.assert_fails(r"(?s)peer_lost.*rank 1"):
            dist.all_reduce(torch.ones(4))
        noticed.touch()


class Shrinking(RankTest):
    def lose_and_shrink(self, rank, victim):
        """Leaves the three survivors of four as the default group."""
        meet_then_crash(rank, victim)
        with self.assert_fails(rf"(?s)peer_lost.*rank {victim}"):
            dist.all_reduce(torch.ones(4))
        dist.shrink_group([victim])
        survivors = [each for each in range(4) if each != victim]
        self.assertEqual((dist.get_rank(), dist.get_world_size()), (survivors.index(rank), 3))
        dist.all_gather_into_tensor(gathered := torch.zeros(3, dtype=torch.int64), torch.tensor([rank]))
        self.assert_holds(gathered, survivors)

    @on_ranks(4)
    def test_shrink_after_a_rank_is_killed(self, rank):
        self.lose_and_shrink(rank, 1)
        dist.barrier()
        dist.destroy_process_group()

    @on_ranks(4)
    def test_shrink_after_rank_0_is_killed(self, rank):
        self.lose_and_shrink(rank, 0)

    @on_ranks(4)
    def test_new_group_after_shrinking(self, rank):
        self.assert_works(dist.new_group([0, 1, 2, 3]))
        self.lose_and_shrink(rank, 1)
        self.assert_works(dist.new_group())
        pair = dist.new_group([0, 2])
        if rank != 2:
            dist.all_reduce(total := torch.tensor([10 + rank]), group=pair)
            self.assert_holds(total, 23)

    @on_ranks(4)
    def test_shrink_twice(self, rank):
        self.lose_and_shrink(rank, 3)
        if rank == 2:
            wait_until(lambda: len(list(job_folder().glob("shrunk*"))) == 2)
            crash()
        (job_folder() / f"shrunk{rank}").touch()
        dist.shrink_group([2], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        self.assertEqual(dist.get_world_size(), 2)
        self.assert_works()

    @on_ranks(3)
    def test_shrink_a_subgroup_without_a_living_rank(self, rank):
        group = dist.new_group([0, 1, 2])
        if rank != 2:
            smaller = dist.shrink_group([2], group)
            self.assertEqual(dist.get_process_group_ranks(smaller), [0, 1])
            self.assert_works(smaller)
        self.assert_works()

    @on_ranks(4)
    def test_shrink_that_names_too_few_of_the_dead(self, rank):
        meet_then_crash(rank, 2, 3)
        with self.assert_fails(r"without the ranks \[2, 3\]"):
            dist.shrink_group([3])
        dist.shrink_group([2, 3])
        self.assertEqual((dist.get_rank(), dist.get_world_size()), (rank, 2))
        self.assert_works()
