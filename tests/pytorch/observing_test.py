"""The profiler, traces and metrics."""

import inspect
import json
import os
import re

import torch
import torch.distributed as dist
import tutti_torch
from commands import TUTTI, output_of
from ranks import BACKEND, CALL_TIMEOUT, RankTest, announce, case, job_folder, on_ranks, wait_for


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


class Observing(RankTest):
    @on_ranks()
    def test_titles_in_the_profiler(self, rank):
        one, two = torch.ones(3), [torch.ones(3), torch.ones(3)]
        calls = {
            "all_reduce": lambda: dist.all_reduce(one),
            "broadcast": lambda: dist.broadcast(one, 0, async_op=True).wait(),
            "reduce": lambda: dist.reduce(one, 0),
            "all_gather": lambda: dist.all_gather(two, one),
            "gather": lambda: dist.gather(one, None if rank else two, 0),
            "scatter": lambda: dist.scatter(one, None if rank else two, 0),
            "all_to_all": lambda: dist.all_to_all_single(torch.ones(2), torch.ones(2)),
            "barrier": dist.barrier,
            "send" if rank else "recv": lambda: dist.send(one, 0) if rank else dist.recv(one, 1),
        }
        with torch.profiler.profile(record_shapes=True) as profile:
            for call in calls.values():
                call()
        events = [event for event in profile.events() if event.name.startswith(f"{BACKEND}:")]
        self.assertCountEqual([event.name for event in events], [f"{BACKEND}:{name}" for name in calls])
        for event in events:
            with case(name=event.name):
                self.assertGreater(event.time_range.elapsed_us(), 0)
        self.assertEqual([event.input_shapes for event in events if event.name.endswith(":all_reduce")], [[[3]]])

    @on_ranks(3, backend=None)
    def test_a_failure_leaves_dumps_that_name_the_line(self, rank):
        os.environ["TUTTI_TRACE_DIR"] = traces = str(job_folder() / "traces")
        dist.init_process_group(BACKEND, f"file://{job_folder()}/store", CALL_TIMEOUT, 3, rank)
        dist.barrier()
        if rank == 2:
            wait_for("called 0", "called 1")
        line = next_line()
        work = dist.all_reduce(torch.ones(4, dtype=torch.int32 if rank == 2 else torch.float32), async_op=True)
        announce(f"called {rank}")
        with self.assert_fails("mismatch"):
            work.wait()
        announce(f"failed {rank}")
        if rank == 0:
            wait_for("failed 1", "failed 2")
            report = output_of(TUTTI, "trace", traces)
            self.assertIn("dumps of 3 of 3 ranks", report)
            self.assertIn("rank 2 diverged", report)
            self.assertRegex(report, rf"rank 2 called all_reduce\(i32.* at \S*observing_test\.py:{line}\b")

    @on_ranks()
    def test_dump_trace(self, rank):
        traces = job_folder() / "traces"
        line = next_line()
        dist.all_reduce(torch.ones(4))
        if rank == 0:
            dist.broadcast(torch.ones(4), 1, async_op=True)
        tutti_torch.dump_trace(traces)
        announce(f"dumped {rank}")
        wait_for(f"dumped {1 - rank}")
        (dump,) = traces.glob(f"*rank{rank}.json")
        calls = [call for call in json.loads(dump.read_text())["calls"] if call["kind"] == "all_reduce"]
        self.assertEqual((os.path.basename(calls[0]["file"]), calls[0]["line"]), ("observing_test.py", line))
        (finding,) = json.loads(output_of(TUTTI, "trace", "--json", traces))["findings"]
        self.assertEqual((finding["kind"], finding["culprits"]), ("absent", [1]))
        if rank:
            dist.broadcast(torch.ones(4), 1)
        dist.barrier()

    @on_ranks()
    def test_metrics(self, rank):
        def totals():
            page = tutti_torch.metrics()
            self.assertIn("# TYPE tutti_calls_total counter", page)
            self.assertIn(f'rank="{rank}"', page)
            patterns = (rf'^tutti_{name}_total{{.*kind="all_reduce".*}} (\S+)$' for name in ("calls", "call_bytes"))
            return [sum(map(float, re.findall(pattern, page, re.MULTILINE))) for pattern in patterns]

        calls, moved = totals()
        for _ in range(3):
            dist.all_reduce(torch.ones(10))
        self.assertEqual(totals(), [calls + 3, moved + 120])


class Debugging(RankTest):
    @on_ranks()
    def test_a_group_that_pytorch_wraps_is_still_tuttis(self, rank):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        group = dist.new_group([0, 1])
        dist.all_reduce(torch.ones(4), group=group)
        self.assertIn('kind="all_reduce"', tutti_torch.metrics(group))
