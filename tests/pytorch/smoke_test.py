"""The main ways in, using only what every supported version of PyTorch has."""

import torch
import torch.distributed as dist
import training
from commands import PROGRAMS, STANDALONE, output_of
from ranks import BACKEND, RankTest, on_ranks, run_ranks


class Smoke(RankTest):
    def test_torchrun_with_a_script_that_imports_nothing_of_ours(self):
        output = output_of(*STANDALONE, "--nproc-per-node=2", PROGRAMS / "add_up.py", BACKEND)
        expected = [f"rank {rank} of 2 put in {rank + 1} and got the sum 3" for rank in range(2)]
        self.assertCountEqual(output.splitlines(), expected)

    def test_ddp_gives_the_answers_of_gloo(self):
        ours, gloos = (run_ranks(training.ddp, 2, backend) for backend in (BACKEND, "gloo"))
        torch.testing.assert_close(ours, gloos)
        torch.testing.assert_close(ours[0]["weights"], ours[1]["weights"], rtol=0, atol=0)

    @on_ranks()
    def test_a_call_of_each_kind(self, rank):
        self.assertEqual(dist.get_backend(), BACKEND)
        mine = torch.tensor([1.0, 2.0]) + 10 * rank
        dist.all_gather_into_tensor(both := torch.empty(4), mine)
        self.assert_holds(both, [1, 2, 11, 12])
        dist.reduce_scatter_tensor(part := torch.empty(1), mine)
        self.assert_holds(part, [12, 14][rank])
        dist.all_to_all_single(swapped := torch.empty(2), mine)
        self.assert_holds(swapped, [1 + rank, 11 + rank])
        dist.broadcast(copy := mine.clone(), 1)
        self.assert_holds(copy, [11, 12])
        self.assert_holds(dist.all_reduce(mine.clone(), async_op=True).get_future().wait()[0], [12, 14])
        dist.send(mine, 0) if rank else dist.recv(mine, 1)
        self.assert_holds(mine, [11, 12])
        dist.barrier()
        self.assert_works(dist.new_group([0, 1]))

    @on_ranks()
    def test_a_mismatch_is_an_error(self, rank):
        with self.assert_fails(r"(?s)mismatch.*smoke_test\.py"):
            dist.all_reduce(torch.ones(1 + rank))

    @on_ranks(backend=f"cpu:{BACKEND}")
    def test_backend_named_with_its_device(self, rank):
        self.assertEqual(dist.get_backend_config(), f"cpu:{BACKEND}")
        self.assert_works()
        self.assert_works(dist.new_group([0, 1]))
        dist.barrier()
