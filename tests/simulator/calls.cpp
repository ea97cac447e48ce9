#include "simulator/calls.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace tutti::simulator {
namespace {

using Values = std::vector<float>;
using Shares = std::vector<std::int64_t>;

/// How many elements go from one rank to another, in the calls that have shares.
std::int64_t share(const Step& step, int from, int to) {
  const auto uneven = [&](int a, int b) { return step.count * static_cast<int>(mix(mix(step.salt, a), b) % 4) / 3; };
  if (step.verb == Verb::all_gather_uneven) return uneven(from, 0);
  if (!step.is_uneven) return step.count;
  if (step.verb == Verb::all_gather) return uneven(from, 0);
  if (step.verb == Verb::reduce_scatter) return uneven(0, to);
  return step.verb == Verb::all_to_all ? uneven(from, to) : step.count;
}

Shares shares_from(const Step& step, int from, int size) {
  Shares shares(size);
  for (int to = 0; to < size; ++to) shares[to] = share(step, from, to);
  return shares;
}

Shares shares_to(const Step& step, int to, int size) {
  Shares shares(size);
  for (int from = 0; from < size; ++from) shares[from] = share(step, from, to);
  return shares;
}

std::int64_t total(const Shares& shares) { return std::reduce(shares.begin(), shares.end()); }

bool has_part_for_each(Verb verb) {
  return verb == Verb::reduce_scatter || verb == Verb::scatter || verb == Verb::all_to_all;
}

float rounded(const Step& step, float value) { return step.dtype == DType::bf16 ? BFloat16(value) : value; }

/// Every bit of each value is used, so a sum in another order comes out differently.
Values input_part(const Step& step, int rank, std::int64_t offset, std::int64_t count) {
  Values values(count);
  const auto salt = static_cast<std::uint32_t>(mix(step.salt, rank));
  auto index = static_cast<std::uint32_t>(offset);
  for (float& value : values) {
    const std::uint32_t bits = (index++ + salt) * 0x9E3779B1U;
    value = rounded(step, static_cast<float>(static_cast<std::int32_t>(bits ^ (bits >> 15U) ^ salt)) * 0x1p-30F);
  }
  return values;
}

Values input_of(const Step& step, int rank, int size) {
  return input_part(step, rank, 0,
                    has_part_for_each(step.verb) ? total(shares_from(step, rank, size)) : share(step, rank, 0));
}

/// Where the part for rank `to` starts in the input of `from`.
std::int64_t offset_of(const Step& step, int from, int to) {
  return has_part_for_each(step.verb) ? total(shares_from(step, from, to)) : 0;
}

/// Neighbours are paired, an odd one out moves up as it is, and so on.
Values fold(std::vector<Values> level, ReduceOp op) {
  for (std::size_t stride = 1; stride < level.size(); stride *= 2) {
    for (std::size_t left = 0; left + stride < level.size(); left += 2 * stride) {
      std::ranges::transform(level[left], level[left + stride], level[left].begin(),
                             [op](float a, float b) { return op == ReduceOp::max ? std::max(a, b) : a + b; });
    }
  }
  return std::move(level.front());
}

template <class T>
void store(const Values& values, const Tensor& tensor) {
  auto* element = static_cast<T*>(tensor.mutable_data());
  const std::int64_t stride = tensor.strides()[0];
  for (std::size_t index = 0; index < values.size(); ++index) element[index * stride] = T(values[index]);
}

Values load(const Tensor& tensor) {
  if (tensor.dtype() == DType::f32) return tensor.to_vector<float>();
  const std::vector<BFloat16> narrow = tensor.to_vector<BFloat16>();
  return {narrow.begin(), narrow.end()};
}

Started giving(Work work, const Tensor& output) {
  return {.work = std::move(work), .output = [output] { return load(output); }};
}

Started giving_nothing(Work work) {
  return {.work = std::move(work), .output = [] { return Values(); }};
}

/// The envelope follows the data, so that it is checked with them.
Started receive(const Step& step, const Group& group, const Tensor& buffer) {
  const MessageOptions options{.tag = static_cast<std::int64_t>(step.key)};
  const Async<Received> receipt = group.recv(buffer, step.is_from_any ? any_source : step.root, options);
  return {.work = receipt.work(), .output = [receipt, buffer] {
            const auto [source, count] = receipt.future().get();
            Values values = load(buffer.narrow(0, 0, count));
            values.push_back(static_cast<float>(source));
            return values;
          }};
}

}  // namespace

std::string text_of(const Step& step) {
  static constexpr std::array names{"monitored_barrier", "barrier",        "all_reduce", "reduce",  "broadcast",
                                    "all_gather",        "reduce_scatter", "gather",     "scatter", "all_to_all",
                                    "all_gather_uneven", "send",           "recv"};
  return fmt::format("{}({}, {}, {}, root {}, key {})", names[static_cast<int>(step.verb)], name_of(step.dtype),
                     step.count, name_of(step.op), step.root, step.key);
}

Started start(const Step& step, const Group& group, Random& random) {
  const int size = group.size();
  const auto blank = [&](std::int64_t count) {
    if (step.is_mapped && !random.one_in(20)) return group.zeros({count}, step.dtype);
    return random.one_in(8) ? Tensor::zeros({count, 2}, step.dtype).select(1, 0) : Tensor::zeros({count}, step.dtype);
  };
  const Values values = input_of(step, group.rank(), size);
  const Tensor input = blank(std::ssize(values));
  step.dtype == DType::f32 ? store<float>(values, input) : store<BFloat16>(values, input);
  const Shares sent = shares_from(step, group.rank(), size);
  const Shares got = shares_to(step, group.rank(), size);
  const bool collects = step.verb == Verb::all_gather || step.verb == Verb::gather || step.verb == Verb::all_to_all;
  const Tensor output = blank(collects ? total(got) : got.front());
  const CallOptions plain{.timeout = step.timeout, .key = step.key};
  const ReduceOptions reducing{.op = step.op, .timeout = step.timeout, .key = step.key};
  const auto uneven = [&](const Shares& shares) { return step.is_uneven ? Splits(shares) : Splits(); };

  switch (step.verb) {
    case Verb::monitored_barrier: return giving_nothing(group.monitored_barrier({.timeout = step.timeout}));
    case Verb::barrier: return giving_nothing(group.barrier(plain));
    case Verb::all_reduce: return giving(group.all_reduce(input, reducing), input);
    case Verb::reduce: return giving(group.reduce(input, step.root, reducing), input);
    case Verb::broadcast: return giving(group.broadcast(input, step.root, plain), input);
    case Verb::all_gather:
      return giving(group.all_gather(output, input, {uneven(got), step.timeout, step.key}), output);
    case Verb::reduce_scatter:
      return giving(group.reduce_scatter(output, input, {step.op, uneven(sent), step.timeout, step.key}), output);
    case Verb::gather: return giving(group.gather(output, input, step.root, plain), output);
    case Verb::scatter: return giving(group.scatter(output, input, step.root, plain), output);
    case Verb::all_to_all:
      return giving(group.all_to_all(output, input, {uneven(got), uneven(sent), step.timeout, step.key}), output);
    case Verb::all_gather_uneven: {
      const Async<Concatenation> all = group.all_gather_uneven(input, plain);
      return {.work = all.work(), .output = [all] { return load(all.future().get().tensor); }};
    }
    case Verb::send:
      return giving_nothing(group.send(input, step.destination, {.tag = static_cast<std::int64_t>(step.key)}));
    case Verb::recv: break;
  }
  return receive(step, group, blank(step.count + random.below(3)));
}

/// Within each host by rank, then over the hosts by their lowest ranks.
const Values& Expectation::reduction() {
  if (reduction_) return *reduction_;
  const auto size = static_cast<int>(hosts_.size());
  std::vector<Values> by_host;
  for (int first = 0; first < size; ++first) {
    if (std::ranges::find(hosts_, hosts_[first]) - hosts_.begin() != first) continue;
    std::vector<Values> inputs;
    for (int rank = first; rank < size; ++rank) {
      if (hosts_[rank] == hosts_[first]) inputs.push_back(input_of(step_, rank, size));
    }
    by_host.push_back(fold(std::move(inputs), step_.op));
  }
  reduction_ = fold(std::move(by_host), step_.op);
  const float divisor = step_.op == ReduceOp::avg ? static_cast<float>(size) : 1;
  for (float& value : *reduction_) value = rounded(step_, value / divisor);
  return *reduction_;
}

Values Expectation::output_of(int rank) {
  const auto size = static_cast<int>(hosts_.size());
  const auto part_from = [&](int from) {
    return input_part(step_, from, offset_of(step_, from, rank), share(step_, from, rank));
  };
  Values values;
  switch (step_.verb) {
    case Verb::monitored_barrier:
    case Verb::barrier:
    case Verb::send: break;
    case Verb::all_reduce: return reduction();
    case Verb::reduce: return rank == step_.root ? reduction() : part_from(rank);
    case Verb::broadcast:
    case Verb::scatter: return part_from(step_.root);
    case Verb::reduce_scatter:
      std::copy_n(reduction().begin() + offset_of(step_, 0, rank), share(step_, 0, rank), std::back_inserter(values));
      break;
    case Verb::gather:
      if (rank != step_.root) return Values(step_.count * size);
      [[fallthrough]];
    case Verb::all_gather:
    case Verb::all_gather_uneven:
    case Verb::all_to_all:
      for (int from = 0; from < size; ++from) std::ranges::copy(part_from(from), std::back_inserter(values));
      break;
    case Verb::recv:
      values = part_from(step_.root);
      values.push_back(static_cast<float>(step_.root));
      break;
  }
  return values;
}

}  // namespace tutti::simulator
