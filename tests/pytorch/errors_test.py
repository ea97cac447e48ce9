"""Mismatches, timeouts, aborts and bad arguments, and what their errors say."""

import inspect
import threading
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import RankTest, announce, case, on_ranks, wait_for

SHORT = timedelta(seconds=0.3)


def place(lines_below):
    """A pattern for the file and line that is so far below the caller's."""
    return rf"errors_test\.py:{inspect.currentframe().f_back.f_lineno + lines_below}\b"


class Mismatches(RankTest):
    @on_ranks()
    def test_broadcast_of_differing_dtypes(self, rank):
        with self.assert_fails("mismatch"):
            dist.broadcast(torch.zeros(4, dtype=torch.int32 if rank else torch.float32), 0)

    @on_ranks()
    def test_all_reduce_of_differing_ops(self, rank):
        with self.assert_fails("mismatch"):
            dist.all_reduce(torch.ones(4), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)

    @on_ranks()
    def test_all_reduce_of_differing_sizes(self, rank):
        with self.assert_fails("mismatch"):
            dist.all_reduce(torch.ones(4 + 4 * rank))

    @on_ranks()
    def test_differing_collectives(self, rank):
        with self.assert_fails("mismatch"):
            dist.barrier() if rank else dist.all_reduce(torch.ones(4))

    @on_ranks()
    def test_a_deprecated_call_names_the_script(self, rank):
        with self.assert_fails(place(1)):
            dist.all_reduce_coalesced([torch.ones(4 + rank)])

    def receive_four_floats_into(self, rank, buffer):
        if rank:
            dist.isend(torch.ones(4), 0)
            return wait_for("refused")
        with self.assert_fails("mismatch"):
            dist.recv(buffer, 1)
        announce("refused")

    @on_ranks()
    def test_recv_as_another_dtype(self, rank):
        self.receive_four_floats_into(rank, torch.zeros(16, dtype=torch.uint8))

    @on_ranks()
    def test_recv_into_smaller_buffer(self, rank):
        self.receive_four_floats_into(rank, torch.zeros(3))

    @on_ranks(3)
    def test_a_mismatch_names_the_rank_and_each_line(self, rank):
        with self.assert_fails(rf"(?s)ranks 0, 1 called .*{place(2)}.*rank 2 called .*{place(7)}"):
            if rank < 2:
                work = dist.all_reduce(torch.ones(4), async_op=True)
                announce(f"called {rank}")
                work.wait()
            else:
                wait_for("called 0", "called 1")
                dist.all_reduce(torch.ones(5))


class Timeouts(RankTest):
    @on_ranks(3)
    def test_a_timeout_names_the_rank_and_the_line(self, rank):
        group = dist.new_group([0, 1, 2], SHORT)
        if rank == 2:
            return wait_for("timed out 0", "timed out 1")
        with self.assert_fails(rf"(?s){place(1)}.*timed out.*ranks? (\d, )?2 never made"):
            dist.all_reduce(torch.ones(4), group=group)
        announce(f"timed out {rank}")

    @on_ranks()
    def test_a_receive_times_out(self, rank):
        group = dist.new_group([0, 1], SHORT)
        if rank:
            return wait_for("timed out")
        with self.assert_fails(rf"(?s){place(1)}.*timed out"):
            dist.recv(torch.zeros(1), 1, group)
        announce("timed out")

    @on_ranks()
    def test_a_future_times_out(self, rank):
        group = dist.new_group([0, 1], SHORT)
        if rank == 0:
            with self.assertRaisesRegex(RuntimeError, "timed out"):
                dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future().wait()
            announce("timed out")
        wait_for("timed out")
        self.assert_works()

    @on_ranks()
    def test_new_group_after_the_world_timed_out(self, rank):
        if rank == 0:
            with self.assert_fails("timed out"):
                dist.barrier(timeout=SHORT)
            announce("timed out")
        wait_for("timed out")
        self.assert_works(dist.new_group([0, 1]))


class Aborts(RankTest):
    @on_ranks()
    def test_abort_ends_pending_and_later_calls(self, rank):
        group = dist.new_group([0, 1])
        dist.barrier(group)
        work = dist.irecv(torch.zeros(1), 1 - rank, group)
        dist.barrier()
        if rank == 0:
            group.abort()
        with self.assert_fails("abort"):
            work.wait()
        with self.assert_fails("abort"):
            dist.barrier(group)
        self.assert_works()

    @on_ranks()
    def test_abort_from_another_thread_ends_a_wait(self, rank):
        if rank:
            return wait_for("aborted")
        threading.Timer(0.1, dist.group.WORLD.abort).start()
        with self.assert_fails("abort"):
            dist.all_reduce(torch.ones(1))
        announce("aborted")


class BadArguments(RankTest):
    @on_ranks()
    def test_a_call_that_every_rank_gets_wrong_is_refused(self, rank):
        ones = torch.ones
        calls = {
            "bitwise floats": lambda: dist.all_reduce(ones(2), dist.ReduceOp.BAND),
            "short output": lambda: dist.all_gather_into_tensor(ones(3), ones(2)),
            "short list": lambda: dist.all_gather([ones(2)], ones(2)),
            "output of another dtype": lambda: dist.all_gather_into_tensor(ones(4, dtype=torch.int32), ones(2)),
            "short input": lambda: dist.reduce_scatter_tensor(ones(2), ones(3)),
            "rows that do not divide": lambda: dist.all_to_all_single(ones(3), ones(3)),
            "splits beyond the end": lambda: dist.all_to_all_single(ones(2), ones(2), [2, 2], [2, 2]),
            "negative splits": lambda: dist.all_to_all_single(ones(2), ones(2), [3, -1], [3, -1]),
            "no such root": lambda: dist.broadcast(ones(2), group_src=2),
            "no such peer": lambda: dist.send(ones(2), group_dst=2),
            "sparse maximum": lambda: dist.all_reduce(ones(2).to_sparse(), dist.ReduceOp.MAX),
            "no tensor": lambda: dist.group.WORLD.allreduce([]).wait(),
        }
        for name, call in calls.items():
            with case(name=name):
                with self.assertRaises((RuntimeError, ValueError, TypeError)):
                    call()
                self.assert_works()
