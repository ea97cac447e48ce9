"""Every collective, on every dtype and layout, against the arithmetic."""

import functools
import itertools

import torch
import torch.distributed as dist
from ranks import RankTest, case, on_ranks
from torch.distributed import ReduceOp

RANKS = 3
SHAPE = (6, 4, 5)
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [*FLOATS, *INTEGERS, torch.bool, *COMPLEX]
# Each reduction, the same in PyTorch, and the dtypes that it takes.
REDUCTIONS = [
    (ReduceOp.SUM, torch.add, DTYPES),
    (ReduceOp.AVG, torch.add, FLOATS + COMPLEX),
    (ReduceOp.PRODUCT, torch.mul, [*FLOATS, *INTEGERS, torch.bool]),
    (ReduceOp.MIN, torch.minimum, [*FLOATS, *INTEGERS, torch.bool]),
    (ReduceOp.MAX, torch.maximum, [*FLOATS, *INTEGERS, torch.bool]),
    (ReduceOp.BAND, torch.bitwise_and, [*INTEGERS, torch.bool]),
    (ReduceOp.BOR, torch.bitwise_or, [*INTEGERS, torch.bool]),
    (ReduceOp.BXOR, torch.bitwise_xor, [*INTEGERS, torch.bool]),
]
# Each takes a view of the given shape from a flat tensor that has room to spare.
LAYOUTS = {
    "contiguous": lambda flat, a, b, c: flat[: a * b * c].view(a, b, c),
    "offset": lambda flat, a, b, c: flat[1 : 1 + a * b * c].view(a, b, c),
    "permuted": lambda flat, a, b, c: flat[: a * b * c].view(c, a, b).permute(1, 2, 0),
    "stepped": lambda flat, a, b, c: flat[: 2 * a * b * c : 2].view(a, b, c),
    "padded": lambda flat, a, b, c: flat[: a * b * (c + 1)].view(a, b, c + 1)[..., :c],
}


def values(seed, dtype, shape=SHAPE):
    """Small multiples of RANKS, whose sums, averages and products are exact or wrap around."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_complex:
        return torch.complex(*(values(seed + 100 * part, dtype.to_real(), shape) for part in range(2)))
    if dtype == torch.bool:
        return torch.randint(0, 2, shape, generator=generator).bool()
    return (RANKS * torch.randint(-2, 3, shape, generator=generator)).to(dtype)


def reduced(op, combine, dtype, shape=SHAPE):
    result = functools.reduce(combine, (values(rank, dtype, shape) for rank in range(RANKS)))
    return result / RANKS if op == ReduceOp.AVG else result


class Placer:
    """Lays tensors out in one way, each amid elements that no call may touch."""

    def __init__(self, layout):
        self.view, self.placed = LAYOUTS[layout], []

    def __call__(self, tensor):
        flat = torch.ones(2 * tensor.numel() + 1, dtype=tensor.dtype)
        self.placed.append((flat, tensor.shape))
        return self.view(flat, *tensor.shape).copy_(tensor)

    def blank(self, dtype, shape=SHAPE):
        return self(values(99, dtype, shape))

    def check_surroundings(self):
        for flat, shape in self.placed:
            assert flat.dtype != torch.bool or flat.view(torch.uint8).max() <= 1, "a bool is neither 0 nor 1"
            self.view(flat, *shape).fill_(1)
            assert (flat == 1).all(), "an element outside the view was written"


def layouts(rank):
    """Each on all ranks at once, and then two mixtures."""
    return [*LAYOUTS, list(LAYOUTS)[rank], list(LAYOUTS)[-1 - 2 * rank]]


def every_reduction(check):
    @on_ranks(RANKS)
    @functools.wraps(check)
    def test(self, rank):
        for op, combine, dtypes in REDUCTIONS:
            for dtype, layout in itertools.product(dtypes, layouts(rank)):
                with case(op=op, dtype=dtype, layout=layout):
                    check(self, rank, place := Placer(layout), values(rank, dtype), op, reduced(op, combine, dtype))
                    place.check_surroundings()

    return test


def every_dtype(check):
    @on_ranks(RANKS)
    @functools.wraps(check)
    def test(self, rank):
        for dtype, layout in itertools.product(DTYPES, layouts(rank)):
            with case(dtype=dtype, layout=layout):
                check(self, rank, place := Placer(layout), [values(each, dtype) for each in range(RANKS)], dtype)
                place.check_surroundings()

    return test


class Reductions(RankTest):
    @every_reduction
    def test_all_reduce(self, rank, place, mine, op, expected):
        dist.all_reduce(tensor := place(mine), op)
        self.assert_holds(tensor, expected)

    @every_reduction
    def test_all_reduce_coalesced(self, rank, place, mine, op, expected):
        dist.all_reduce_coalesced(tensors := [place(mine[:1]), place(mine[1:])], op)
        self.assert_holds(torch.cat(tensors), expected)

    @every_reduction
    def test_reduce(self, rank, place, mine, op, expected):
        dist.reduce(tensor := place(mine), 1, op)
        if rank == 1:
            self.assert_holds(tensor, expected)

    @every_reduction
    def test_reduce_scatter(self, rank, place, mine, op, expected):
        parts = list(map(place, mine.chunk(RANKS)))
        dist.reduce_scatter(output := place.blank(mine.dtype, parts[0].shape), parts, op)
        self.assert_holds(output, expected.chunk(RANKS)[rank])
        self.assert_holds(torch.cat(parts), mine)

    @every_reduction
    def test_reduce_scatter_tensor(self, rank, place, mine, op, expected):
        part = expected.chunk(RANKS)[rank]
        dist.reduce_scatter_tensor(output := place.blank(mine.dtype, part.shape), whole := place(mine), op)
        self.assert_holds(output, part)
        self.assert_holds(whole, mine)

    @on_ranks(RANKS)
    def test_long_tensors(self, rank):
        shape = (63, 65, 129)
        expected = reduced(ReduceOp.SUM, torch.add, torch.float32, shape)
        for layout in layouts(rank):
            with case(layout=layout):
                place = Placer(layout)
                dist.all_reduce(tensor := place(values(rank, torch.float32, shape)), async_op=True).wait()
                self.assert_holds(tensor, expected)
                place.check_surroundings()

    @on_ranks()
    def test_average_of_integers(self, rank):
        dist.all_reduce(tensor := torch.tensor([3 + rank, -3 - rank]), ReduceOp.AVG)
        self.assert_holds(tensor, [3, -3])

    @on_ranks(RANKS)
    def test_sparse_all_reduce(self, rank):
        def dense(rank, dtype):
            """Rank 2 has no entry at all."""
            return values(rank, dtype) * values(rank, torch.bool) * (rank != 2)

        for dtype, sparse_dimensions in itertools.product((torch.float32, torch.float64, torch.int64), (1, 3)):
            with case(dtype=dtype, sparse_dimensions=sparse_dimensions):
                expected = sum(dense(each, dtype) for each in range(RANKS))
                dist.all_reduce(tensor := dense(rank, dtype).to_sparse(sparse_dimensions))
                self.assertTrue(tensor.is_sparse)
                self.assert_holds(tensor.to_dense(), expected)
                work = dist.all_reduce(dense(rank, dtype).to_sparse(sparse_dimensions), async_op=True)
                self.assert_holds(work.get_future().wait()[0].to_dense(), expected)

    @on_ranks()
    def test_sparse_all_reduce_of_repeated_indices(self, rank):
        dist.all_reduce(tensor := torch.sparse_coo_tensor([[rank, 2, 2]], [1.0, 2.0, 3.0], (4,)))
        self.assert_holds(tensor.to_dense(), [1, 1, 10, 0])


class Moves(RankTest):
    @every_dtype
    def test_broadcast(self, rank, place, inputs, dtype):
        dist.broadcast(tensor := place(inputs[rank]), 2)
        self.assert_holds(tensor, inputs[2])

    @every_dtype
    def test_all_gather(self, rank, place, inputs, dtype):
        dist.all_gather(parts := [place.blank(dtype) for _ in inputs], place(inputs[rank]))
        self.assert_holds(torch.stack(parts), torch.stack(inputs))

    @every_dtype
    def test_all_gather_of_uneven_sizes(self, rank, place, inputs, dtype):
        inputs = [tensor[: 2 * each] for each, tensor in enumerate(inputs)]
        dist.all_gather(parts := [place.blank(dtype, tensor.shape) for tensor in inputs], place(inputs[rank]))
        self.assert_holds(torch.cat(parts), torch.cat(inputs))

    @every_dtype
    def test_all_gather_into_tensor(self, rank, place, inputs, dtype):
        expected = torch.cat(inputs)
        dist.all_gather_into_tensor(whole := place.blank(dtype, expected.shape), place(inputs[rank]))
        self.assert_holds(whole, expected)

    @every_dtype
    def test_all_gather_coalesced(self, rank, place, inputs, dtype):
        outputs = [[place.blank(dtype, part.shape) for part in tensor.split(4)] for tensor in inputs]
        dist.all_gather_coalesced(outputs, list(map(place, inputs[rank].split(4))))
        self.assert_holds(torch.cat(sum(outputs, [])), torch.cat(inputs))

    @every_dtype
    def test_gather(self, rank, place, inputs, dtype):
        parts = [place.blank(dtype) for _ in inputs] if rank == 1 else None
        dist.gather(place(inputs[rank]), parts, 1)
        if parts:
            self.assert_holds(torch.stack(parts), torch.stack(inputs))

    @every_dtype
    def test_scatter(self, rank, place, inputs, dtype):
        dist.scatter(output := place.blank(dtype), list(map(place, inputs)) if rank == 1 else None, 1)
        self.assert_holds(output, inputs[rank])

    @every_dtype
    def test_all_to_all(self, rank, place, inputs, dtype):
        expected = [tensor.chunk(RANKS)[rank] for tensor in inputs]
        outputs = [place.blank(dtype, part.shape) for part in expected]
        dist.all_to_all(outputs, list(map(place, inputs[rank].chunk(RANKS))))
        self.assert_holds(torch.cat(outputs), torch.cat(expected))

    @every_dtype
    def test_all_to_all_single(self, rank, place, inputs, dtype):
        dist.all_to_all_single(output := place.blank(dtype), place(inputs[rank]))
        self.assert_holds(output, torch.cat([tensor.chunk(RANKS)[rank] for tensor in inputs]))

    @every_dtype
    def test_all_to_all_single_with_splits(self, rank, place, inputs, dtype):
        rows = [[1, 2, 3], [0, 6, 0], [4, 1, 1]]
        expected = torch.cat([tensor.split(splits)[rank] for tensor, splits in zip(inputs, rows, strict=True)])
        output = place.blank(dtype, expected.shape)
        dist.all_to_all_single(output, place(inputs[rank]), [splits[rank] for splits in rows], rows[rank])
        self.assert_holds(output, expected)

    @every_dtype
    def test_send_and_recv(self, rank, place, inputs, dtype):
        sent = dist.isend(place(inputs[rank]), (rank + 1) % RANKS)
        dist.recv(output := place.blank(dtype), (rank - 1) % RANKS)
        sent.wait()
        self.assert_holds(output, inputs[rank - 1])

    @on_ranks()
    def test_broadcast_of_a_dtype_that_tutti_lacks(self, rank):
        for dtype in (torch.float8_e8m0fnu, torch.float8_e4m3fnuz, torch.float4_e2m1fn_x2, torch.bits16):
            with case(dtype=dtype):
                raw = torch.arange(8, dtype=torch.uint8)
                dist.broadcast((copy := raw + 8 * rank).view(dtype), 0)
                self.assert_holds(copy, raw)
                both = torch.zeros(16, dtype=torch.uint8)
                dist.all_gather_into_tensor(both.view(dtype), (raw + 8 * rank).view(dtype))
                self.assert_holds(both, torch.arange(16))

    @on_ranks()
    def test_objects(self, rank):
        dist.all_gather_object(gathered := [None, None], {"rank": "x" * rank})
        self.assertEqual(gathered, [{"rank": ""}, {"rank": "x"}])
        dist.broadcast_object_list(objects := [rank, str(rank)], 1)
        self.assertEqual(objects, [1, "1"])
        dist.send_object_list([{2, 3}], 0) if rank else dist.recv_object_list(objects := [None], 1)
        self.assertEqual(objects, [1, "1"] if rank else [{2, 3}])
