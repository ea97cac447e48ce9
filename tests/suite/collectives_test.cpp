// The collectives against the serial model, in every form, size and kind of memory.
#include <deque>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

TEST_CASE("every collective in every form, even and uneven" * doctest::test_suite("any_device")) {
  in_each_world([](Group world) -> Task {
    Trial trial{.width = 3};
    for (const CallKind kind : collective_kinds) {
      for (int variant = 0; variant < 8; ++variant) {
        trial.kind = kind;
        trial.form = static_cast<Form>(variant / 2);
        trial.is_uneven = variant % 2 == 1;
        trial.root = variant % world.size();
        ++trial.seed;
        co_await try_out(world, trial);
      }
    }
  });
}

TEST_CASE("views as inputs and outputs, with their gaps untouched" * doctest::test_suite("any_device")) {
  in_world(3, [](Group world) -> Task {
    Trial trial{.root = 1, .width = 3};
    const std::array views{Memory::column, Memory::transposed, Memory::reversed, Memory::dense};
    for (const CallKind kind : collective_kinds) {
      for (std::size_t variant = 0; variant < 32; ++variant) {
        trial.kind = kind;
        trial.input = views[variant % 4];
        trial.output = views[variant / 4 % 4];
        trial.form = variant < 16 ? Form::tensor : Form::list;
        trial.rows = variant % 5 == 0 ? 6'007 : 4;
        ++trial.seed;
        co_await try_out(world, trial);
      }
    }
  });
}

TEST_CASE("empty tensors, all-zero splits, and fewer elements than ranks" * doctest::test_suite("any_device")) {
  in_each_world([](Group world) -> Task {
    const int size = world.size();
    const Tensor empty = placed(Tensor::zeros({1, 0, 2}, DType::f32), world);
    const Tensor empties = empty.new_zeros({size, 0, 2});
    co_await world.all_reduce(empty);
    co_await world.all_to_all(empties, empties);
    const Tensor gathered = co_await all_gather(empty, world, {.dim = 2});
    CHECK(gathered.shape() == Shape{1, 0, 2 * size});

    // Rank 0 neither sends nor receives.
    Sizes splits(size, world.rank() == 0 ? 0 : 1);
    splits[0] = 0;
    std::vector<int> sent;
    std::vector<int> expected;
    for (int peer = 1; peer < size && world.rank() != 0; ++peer) {
      sent.push_back((10 * world.rank()) + peer);
      expected.push_back((10 * peer) + world.rank());
    }
    const Tensor input = placed(Tensor::borrow(sent), world);
    const Tensor received = input.new_zeros(input.shape());
    co_await world.all_to_all(received, input, {.output_splits = splits, .input_splits = splits});
    CHECK(fetched(received).to_vector<int>() == expected);

    for (const CallKind kind : collective_kinds) {
      for (int rows = 0; rows < 3; ++rows) co_await try_out(world, {.kind = kind, .root = size - 1, .rows = rows});
    }
    co_await try_out(world, {.kind = CallKind::all_gather, .rows = 0, .form = Form::dynamic});
    co_await try_out(world, {.kind = CallKind::all_to_all, .rows = 0, .form = Form::dynamic});
    co_await try_out(world);
  });
}

TEST_CASE("sizes on both sides of the inline and chunk limits" * doctest::test_suite("any_device")) {
  in_each_world([](Group world) -> Task {
    const std::array limits{72, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10};
    Trial trial{.dtype = DType::u8, .root = world.size() / 2};
    for (const CallKind kind : collective_kinds) {
      for (std::size_t variant = 0; variant < 3 * limits.size(); ++variant) {
        trial.kind = kind;
        trial.rows = limits[variant / 3] + static_cast<int>(variant % 3) - 1;
        ++trial.seed;
        co_await try_out(world, trial);
      }
    }
  });
}

TEST_CASE("sizes through the range in which any host switches schedule") {
  in_each_world([](Group world) -> Task {
    const std::array trials{Trial{.kind = CallKind::reduce, .dtype = DType::f32},
                            Trial{.kind = CallKind::broadcast, .dtype = DType::f32},
                            Trial{.kind = CallKind::all_reduce, .dtype = DType::bf16},
                            Trial{.kind = CallKind::all_reduce, .dtype = DType::f16, .op = ReduceOp::premul_sum}};
    for (Trial trial : trials) {
      for (trial.rows = 701; trial.rows < 80'000; trial.rows *= 2) co_await try_out(world, trial);
    }
  });
}

TEST_CASE("sizes that fill the windows and wrap the rings") {
  in_each_world([](Group world) -> Task {
    Trial trial{.dtype = DType::i64, .root = world.size() - 1};
    for (const CallKind kind : collective_kinds) {
      // The model's work grows with the square of the ranks, so larger worlds stop sooner.
      const int most_bytes = world.size() <= 2 || kind == CallKind::all_reduce ? 2 << 20 : (2 << 20) / world.size();
      for (int bytes = 128 << 10; bytes <= most_bytes; bytes *= 2) {
        trial.kind = kind;
        trial.rows = (bytes / 8) + static_cast<int>(++trial.seed % 3) - 1;
        co_await try_out(world, trial);
      }
    }
  });
}

TEST_CASE("Group::zeros memory on all ranks, on some, and through views") {
  in_each_world([](Group world) -> Task {
    CHECK_SAME(world.zeros({3, 5'000}, DType::f32), Tensor::zeros({3, 5'000}, DType::f32));
    const int rank = world.rank();
    const std::array memories{Memory::shared, Memory::shared_offset, Memory::shared_column,
                              rank % 2 == 0 ? Memory::shared : Memory::shared_offset,
                              rank == world.size() / 2 ? Memory::dense : Memory::shared};
    const std::array lengths{1, 2'047, 2'048, 4'097, 16'001, 70'001};
    Trial trial{.dtype = DType::f32, .op = ReduceOp::avg};
    for (const Memory memory : memories) {
      for (const int rows : lengths) {
        trial.input = memory;
        trial.rows = rows;
        ++trial.seed;
        co_await try_out(world, trial);
      }
    }
    for (const CallKind kind : collective_kinds) {
      co_await try_out(world, {.kind = kind, .rows = 5'003, .input = Memory::shared, .output = Memory::shared_offset});
    }
  });
}

/// Runs a call whose input starts `input_start` elements into one storage, and whose output starts `output_start`.
Task try_aliased(Group world, Trial trial, std::int64_t input_start, std::int64_t output_start) {
  const Tensor values = concatenated(inputs_of(trial, world.rank(), world.size()));
  const Tensor expected = concatenated(outputs_of(trial, world.rank(), world.size()));
  const Tensor storage = placed(Tensor::zeros({(trial.rows * world.size()) + 3, 1}, trial.dtype), world);
  const Tensor input = storage.narrow(0, input_start, values.size(0));
  const Tensor output = storage.narrow(0, output_start, expected.size(0));
  input.copy_from(placed(values, world));
  if (trial.kind == CallKind::all_gather) co_await world.all_gather(output, input);
  if (trial.kind == CallKind::reduce_scatter) co_await world.reduce_scatter(output, input);
  if (trial.kind == CallKind::all_to_all) co_await world.all_to_all(output, input);
  if (trial.kind == CallKind::gather) co_await world.gather(output, input, world.size() - 1);
  const std::string context = fmt::format("{}, from {} to {}", to_string(trial), input_start, output_start);
  INFO(context);
  if (trial.kind != CallKind::gather || world.rank() == world.size() - 1) CHECK_SAME(fetched(output), expected);
}

TEST_CASE("an input may overlap its output" * doctest::test_suite("any_device")) {
  in_each_world([](Group world) -> Task {
    const std::array lengths{4, 20'011};
    for (const int rows : lengths) {
      const std::int64_t own = std::int64_t{rows} * world.rank();
      const std::array<std::int64_t, 3> starts{own, 0, own + 3};
      for (const std::int64_t start : starts) {
        co_await try_aliased(world, {.kind = CallKind::all_gather, .rows = rows}, start, 0);
        co_await try_aliased(world, {.kind = CallKind::gather, .root = world.rank(), .rows = rows}, start, 0);
        co_await try_aliased(world, {.kind = CallKind::reduce_scatter, .rows = rows}, 0, start);
        co_await try_aliased(world, {.kind = CallKind::all_to_all, .rows = rows}, 0, start % 4);

        const Tensor parts = placed(sample(1, {(rows * world.size()) + 3}), world);
        const Tensor expected = fetched(parts.narrow(0, own, rows).clone());
        const Tensor output = parts.narrow(0, start, rows);
        co_await world.scatter(output, parts.narrow(0, 0, rows * world.size()), world.size() / 2);
        CHECK_SAME(fetched(output), expected);
      }
    }
  });
}

TEST_CASE("coalesced calls take tensors of different dtypes and sizes" * doctest::test_suite("any_device")) {
  in_each_world([](Group world) -> Task {
    const int size = world.size();
    const int rank = world.rank();
    const Tensors models{sample(0, {3}, DType::f32), sample(0, {9'001}, DType::i64), sample(0, {0}, DType::u8),
                         sample(0, {2}, DType::f32), sample(0, {5}, uses_gpu() ? DType::f64 : DType::bf16)};
    Tensors summed, copied, wholes, parts;
    for (const Tensor& model : models) {
      summed.push_back(placed(sample(rank, model.shape(), model.dtype()), world));
      copied.push_back(summed.back().clone());
      wholes.push_back(placed(sample(99, {size, model.numel()}, model.dtype()), world));
      parts.push_back(summed.back().clone());
    }
    co_await world.all_gather_coalesced(wholes, summed);
    co_await world.reduce_scatter_coalesced(parts, wholes);
    co_await world.all_reduce_coalesced(summed);
    co_await world.broadcast_coalesced(copied, size - 1);
    co_await world.all_reduce_coalesced({});
    for (std::size_t i = 0; i < models.size(); ++i) {
      const auto of = [&](int peer) { return sample(peer, models[i].shape(), models[i].dtype()); };
      for (int peer = 0; peer < size; ++peer) CHECK_SAME(fetched(wholes[i].select(0, peer)), of(peer));
      CHECK_SAME(fetched(parts[i]), reduced(Tensors(size, of(rank))));
      CHECK_SAME(fetched(summed[i]), sum_of_samples(0, size, models[i].shape(), models[i].dtype()));
      CHECK_SAME(fetched(copied[i]), of(size - 1));
    }
  });
}

TEST_CASE("no rank leaves a barrier before the last has come") {
  const SharedCount arrivals;
  in_world(7, [&](Group world) -> Task {
    for (int late = 0; late < world.size(); ++late) {
      if (world.rank() == late) co_await pause_for(5ms);
      arrivals.add();
      co_await world.barrier();
      CHECK(arrivals.value() >= (late + 1) * world.size());
    }
  });
}

TEST_CASE("random calls, one at a time" * doctest::test_suite("any_device")) {
  in_each_world([](Group world) -> Task {
    for (int i = 0; i < 400 / world.size(); ++i) {
      Trial trial = random_trial((1'000 * world.size()) + i, world.rank(), world.size());
      if (uses_gpu()) trial.key = 0;
      co_await try_out(world, trial);
    }
  });
}

/// Each rank reaches the groups and keys in an order of its own, and the odd ones put their calls in a batch.
Task overlap_random_calls(Group world) {
  const Group twin = co_await world.split(0, -world.rank());
  for (int round = 0; round < 24 / world.size(); ++round) {
    std::deque<Attempt> attempts;
    for (int step = 0; step < 6; ++step) {
      const int slot = (step + world.rank()) % 6;
      const Group& group = slot < 3 ? world : twin;
      Batch batch = group.batch();
      for (int i = 0; i < 3; ++i) {
        Trial trial = random_trial(100'000 + (100 * round) + (10 * slot) + i, group.rank(), group.size());
        trial.key = slot % 3;
        if (round % 2 == 0) trial.form = Form::list;
        const bool is_batched = round % 2 == 0 && world.rank() % 2 == 1;
        attempts.emplace_back(trial, group, is_batched ? static_cast<const Calls&>(batch) : group);
      }
      batch.submit();
    }
    for (const Attempt& attempt : attempts) co_await attempt.verify();
  }
  co_await twin.close();
}

TEST_CASE("random calls that overlap, on two groups and three keys" * doctest::test_suite("any_device")) {
  in_each_world(overlap_random_calls, {.launch_order = LaunchOrder::agreed});
  in_world(3, overlap_random_calls, {.progress = Progress::thread, .launch_order = LaunchOrder::agreed});
}

TEST_CASE("calls give the same results when waiters sleep at once, and a negative spin is refused") {
  using std::chrono::microseconds;
  in_world(3, overlap_random_calls, {.launch_order = LaunchOrder::agreed, .spin = microseconds(0)});
  CHECK_THROWS_WITH(in_world(process_count().value_or(1), overlap_random_calls, {.spin = microseconds(-1)}),
                    doctest::Contains("spin must not be negative"));
}

Task broadcast_constants(Group world) {
  static constexpr std::array<int, 6> constants{1, 2, 3, 4, 5, 6};  // A write to them would crash.
  const Tensor tensor =
      world.rank() == 0 ? Tensor::borrow(constants, {2, 3}).transpose(0, 1) : Tensor::zeros({3, 2}, DType::i32);
  co_await world.broadcast(tensor, 0);
  CHECK(tensor.to_vector<int>() == std::vector{1, 4, 2, 5, 3, 6});
}

TEST_CASE("the root of a broadcast may have read-only memory") { in_each_world(broadcast_constants); }

}  // namespace
}  // namespace tutti::test
