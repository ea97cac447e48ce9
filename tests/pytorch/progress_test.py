"""Calls that are pending: how they move, their futures, and waits that end early."""

import gc
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import CALL_TIMEOUT, RankTest, announce, on_ranks, wait_for, wait_until


def late_all_reduce(rank, event, tensor=None):
    """Starts a call that cannot finish until `event` is announced."""
    if rank:
        wait_for(event)
    return dist.all_reduce(torch.ones(2) if tensor is None else tensor, async_op=True)


class Progress(RankTest):
    @on_ranks()
    def test_barrier_waits_for_earlier_calls(self, rank):
        dist.all_reduce(tensor := torch.ones(1 << 23), async_op=True)
        dist.barrier()
        self.assertEqual((tensor[-1].item(), tensor.min().item(), tensor.max().item()), (2, 2, 2))

    @on_ranks()
    def test_isend_moves_while_the_sender_is_elsewhere(self, rank):
        tensor = torch.full((1 << 22,), 1.0 + rank)
        if rank == 0:
            work = dist.isend(tensor, 1)
            wait_for("received")
            work.wait()
        else:
            dist.recv(tensor, 0)
            announce("received")
        self.assert_holds(tensor, 1)

    @on_ranks()
    def test_a_collective_moves_while_its_caller_is_elsewhere(self, rank):
        work = dist.all_reduce(tensor := torch.ones(1 << 22), async_op=True)
        if rank == 0:
            wait_for("finished")
        work.wait()
        announce("finished")
        self.assert_holds(tensor, 2)

    @on_ranks()
    def test_polling_alone_finishes_a_call(self, rank):
        wait_until(dist.all_reduce(tensor := torch.ones(1 << 20), async_op=True).is_completed)
        self.assert_holds(tensor, 2)

    @on_ranks()
    def test_a_call_outlives_its_work_and_its_tensor(self, rank):
        if rank == 0:
            dist.all_reduce(torch.ones(1 << 22), async_op=True)
            gc.collect()
            scribbled = torch.full((1 << 22,), 7.0)
            announce("dropped")
            dist.barrier()
            self.assert_holds(scribbled, 7)
        else:
            late_all_reduce(rank, "dropped", tensor := torch.ones(1 << 22))
            dist.barrier()
            self.assert_holds(tensor, 2)

    @on_ranks()
    def test_seventy_thousand_pending_calls(self, rank):
        if rank:
            wait_for("started")
        rows = torch.ones(70_000, 1)
        works = [dist.all_reduce(row, async_op=True) for row in rows]
        if rank == 0:
            self.assertFalse(works[-1].is_completed())
            announce("started")
        for work in works:
            work.wait()
        self.assert_holds(rows, 2)

    @on_ranks()
    def test_threads_with_a_group_each(self, rank):
        def add_up(group):
            for step in range(200):
                dist.all_reduce(tensor := torch.tensor([step + rank]), group=group)
                self.assertEqual(tensor.item(), 2 * step + 1)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(add_up, [dist.new_group([0, 1]) for _ in range(3)]))

    @on_ranks()
    def test_wait_with_a_timeout(self, rank):
        work = late_all_reduce(rank, "gave up", tensor := torch.ones(2))
        if rank == 0:
            with self.assertRaisesRegex(RuntimeError, "(?i)timed out|timeout"):
                work.wait(timedelta(milliseconds=50))
            announce("gave up")
        self.assertTrue(work.wait(CALL_TIMEOUT))
        self.assert_holds(tensor, 2)


class Futures(RankTest):
    @on_ranks()
    def test_value_is_the_outputs(self, rank):
        future = late_all_reduce(rank, "asked", tensor := torch.ones(2)).get_future()
        if rank == 0:
            self.assertFalse(future.done())
            announce("asked")
        (result,) = future.wait()
        self.assert_holds(result, 2)
        self.assertEqual(result.data_ptr(), tensor.data_ptr())
        work = dist.all_gather_into_tensor(torch.zeros(2), torch.tensor([1.0 + rank]), async_op=True)
        self.assert_holds(work.get_future().wait()[0], [1, 2])

    @on_ranks()
    def test_future_of_a_finished_call(self, rank):
        work = dist.all_reduce(torch.ones(2), async_op=True)
        work.wait()
        self.assertTrue(work.is_completed())
        self.assert_holds(work.result()[0], 2)
        self.assert_holds(work.get_future().then(lambda done: done.value()[0] + 1).wait(), 3)

    @on_ranks()
    def test_error(self, rank):
        work = dist.all_reduce(torch.ones(1 + rank), async_op=True)
        for future in (work.get_future(), work.get_future().then(lambda done: done.value())):
            with self.assertRaisesRegex(RuntimeError, "mismatch"):
                future.wait()
        with self.assert_fails("mismatch"):
            work.wait()

    @on_ranks()
    def test_callback_that_raises(self, rank):
        future = late_all_reduce(rank, "chained").get_future().then(lambda _: 1 / 0)
        announce("chained")
        with self.assertRaisesRegex(RuntimeError, "ZeroDivisionError"):
            future.wait()
        self.assert_works()

    @on_ranks()
    def test_callback_waits_for_another_future(self, rank):
        first = late_all_reduce(rank, "chained").get_future()
        second = late_all_reduce(rank, "in the callback").get_future()
        chained = first.then(lambda _: (announce("in the callback"), second.wait()[0])[1])
        announce("chained")
        self.assert_holds(chained.wait(), 2)

    @on_ranks()
    def test_callback_makes_calls_and_waits_for_them(self, rank):
        def add_up_twice_more(done):
            dist.all_reduce(tensor := done.value()[0])
            return dist.all_reduce(tensor, async_op=True).get_future().wait()[0]

        future = late_all_reduce(rank, "chained").get_future().then(add_up_twice_more)
        announce("chained")
        self.assert_holds(future.wait(), 8)

    @on_ranks()
    def test_blocked_callbacks_hold_up_no_other_call(self, rank):
        released = threading.Event()
        futures = [late_all_reduce(rank, "chained").get_future() for _ in range(6)]
        if rank == 0:
            blocked = [future.then(lambda _: released.wait(CALL_TIMEOUT.total_seconds())) for future in futures]
            announce("chained")
        self.assert_works()
        self.assert_holds(dist.all_reduce(torch.ones(2), async_op=True).get_future().wait()[0], 2)
        released.set()
        if rank == 0:
            self.assertEqual([future.wait() for future in blocked], [True] * 6)


class Signals(RankTest):
    def interrupt(self, rank, wait, handler=signal.default_int_handler, exception=KeyboardInterrupt):
        """Rank 1 makes no call, so only the signal or the group's timeout can end rank 0's wait."""
        if rank:
            return wait_for("interrupted")
        signal.signal(signal.SIGALRM, handler)
        began = time.monotonic()
        with self.assertRaises(exception):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            wait()
        self.assertLess(time.monotonic() - began, CALL_TIMEOUT.total_seconds() / 4)
        announce("interrupted")

    @on_ranks()
    def test_interrupt_during_a_wait(self, rank):
        self.interrupt(rank, dist.barrier)

    @on_ranks()
    def test_interrupt_during_a_recv(self, rank):
        self.interrupt(rank, lambda: dist.recv(torch.zeros(1)))

    @on_ranks()
    def test_any_exception_of_a_handler(self, rank):
        self.interrupt(rank, lambda: dist.all_reduce(torch.ones(1)), lambda *_: 1 / 0, ZeroDivisionError)

    @on_ranks()
    def test_an_interrupted_wait_can_be_made_again(self, rank):
        work = late_all_reduce(rank, "interrupted", tensor := torch.ones(2))
        self.interrupt(rank, work.wait)
        work.wait()
        self.assert_holds(tensor, 2)

    @on_ranks()
    def test_a_handler_that_returns_lets_the_wait_go_on(self, rank):
        if rank:
            wait_for("handled")
        else:
            signal.signal(signal.SIGALRM, lambda *_: announce("handled"))
            signal.setitimer(signal.ITIMER_REAL, 0.1)
        self.assert_works()
