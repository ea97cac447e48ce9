#include "cli/bench/bench_case.hpp"

#include <utility>

namespace tutti::cli {
namespace {

template <class Buffer>
std::function<Work()> make_starter(Group& world, const BenchOptions& options, Buffer output, Buffer input) {
  return [&world, collective = options.collective, op = options.op, output, input]() -> Work {
    switch (collective) {
      case Collective::all_reduce: return world.all_reduce(output, {.op = op});
      case Collective::reduce: return world.reduce(output, /*root=*/0, {.op = op});
      case Collective::broadcast: return world.broadcast(output, /*root=*/0);
      case Collective::all_gather: return world.all_gather(output, input);
      case Collective::reduce_scatter: return world.reduce_scatter(output, input, {.op = op});
      case Collective::all_to_all: break;
    }
    return world.all_to_all(output, input);
  };
}

}  // namespace

BenchCase::BenchCase(const Group& world, const BenchOptions& options, std::int64_t bytes)
    : world_(world), options_(options) {
  const bool in_place = is_in_place(options.collective);
  const std::int64_t blocks = in_place ? 1 : world.size();
  count_ = bytes / static_cast<std::int64_t>(size_of(options.dtype)) / blocks;
  inputs_ = allocate(options.collective == Collective::all_gather ? count_ : count_ * blocks, input_storage_);
  outputs_ =
      in_place ? inputs_
               : allocate(options.collective == Collective::reduce_scatter ? count_ : count_ * blocks, output_storage_);

  for (int i = 0; i < options.burst; ++i) {
    if (options.memory == Memory::zeros) {
      starters_.push_back(make_starter(world_, options, outputs_[i], inputs_[i]));
      continue;
    }
    // The buffer is given as a range, so that the time includes what a call on a vector does to borrow it.
    starters_.push_back(visit_dtype(options.dtype, [&]<class T>(std::type_identity<T>) {
      return make_starter(world_, options, outputs_[i].span<T>(), inputs_[i].span<T>());
    }));
  }
}

std::vector<Tensor> BenchCase::allocate(std::int64_t count, std::vector<std::byte>& storage) const {
  const Shape shape{options_.burst, count};
  if (options_.memory == Memory::vector) storage.resize(options_.burst * count * size_of(options_.dtype));
  const Tensor all = options_.memory == Memory::vector ? Tensor::borrow(storage.data(), shape, options_.dtype)
                                                       : world_.zeros(shape, options_.dtype);
  std::vector<Tensor> buffers;
  buffers.reserve(options_.burst);
  for (int i = 0; i < options_.burst; ++i) buffers.push_back(all.select(0, i));
  return buffers;
}

Work BenchCase::start() {
  if (starters_.size() == 1) return starters_[0]();
  burst_.clear();
  for (const auto& starter : starters_) burst_.push_back(starter());
  return when_all(burst_);
}

void BenchCase::refill() const {
  for (const Tensor& input : inputs_) fill(input, 1);
}

Call BenchCase::call(std::size_t index) const {
  return {.collective = options_.collective,
          .op = options_.op,
          .rank = world_.rank(),
          .ranks = world_.size(),
          .seed = checks_ * inputs_.size() + index};
}

void BenchCase::prepare_check() {
  ++checks_;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!is_in_place(options_.collective)) fill(outputs_[i], -1);
    write_input(call(i), inputs_[i]);
  }
}

std::int64_t BenchCase::count_wrong() const {
  std::int64_t wrong = 0;
  for (std::size_t i = 0; i < outputs_.size(); ++i) wrong += cli::count_wrong(call(i), outputs_[i]);
  return wrong;
}

}  // namespace tutti::cli
