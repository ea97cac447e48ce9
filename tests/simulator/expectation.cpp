#include "simulator/expectation.hpp"

#include <tutti/group.hpp>

#include <algorithm>

namespace tutti::simulator {
namespace {

/// Reduces along the fixed tree: neighbours are paired, an odd one out moves up as it is, and so on.
Values fold(std::vector<Values> level, ReduceOp op) {
  for (std::size_t stride = 1; stride < level.size(); stride *= 2) {
    for (std::size_t left = 0; left + stride < level.size(); left += 2 * stride) {
      std::ranges::transform(level[left], level[left + stride], level[left].begin(),
                             [op](float a, float b) { return op == ReduceOp::max ? std::max(a, b) : a + b; });
    }
  }
  return std::move(level.front());
}

Values slice_of(const Values& values, std::int64_t offset, std::int64_t count) {
  return {values.begin() + offset, values.begin() + offset + count};
}

}  // namespace

Values Expectation::input_of(int rank, std::int64_t offset, std::int64_t count) {
  if (producer_ == nullptr) return input_part(step_, rank, offset, count);
  const std::vector<int>& theirs = producer_->members_;
  const auto own = static_cast<int>(std::ranges::find(theirs, members_[rank]) - theirs.begin());
  return slice_of(producer_->output_of(own), offset, count);
}

Values Expectation::part(int from, int to) {
  return input_of(from, step_.has_part_for_each() ? total(shares_from(step_, from, to)) : 0, share(step_, from, to));
}

/// The step's inputs, reduced within each host by rank, then over the hosts by their lowest ranks.
const Values& Expectation::reduction() {
  if (reduction_) return *reduction_;
  const auto host_of = [this](int member) { return hosts_[member]; };
  std::vector<Values> by_host;
  for (int first = 0; first < size(); ++first) {
    const int host = host_of(members_[first]);
    if (std::ranges::find(members_, host, host_of) - members_.begin() != first) continue;
    std::vector<Values> inputs;
    for (int rank = first; rank < size(); ++rank) {
      if (host_of(members_[rank]) == host) inputs.push_back(input_of(rank, 0, input_count(step_, rank, size())));
    }
    by_host.push_back(fold(std::move(inputs), step_.op));
  }
  Values& result = reduction_.emplace(fold(std::move(by_host), step_.op));
  if (step_.op == ReduceOp::avg) {
    for (float& value : result) value /= static_cast<float>(size());
  }
  round_all(step_, result);
  return result;
}

Values Expectation::coalesced_output_of(int rank) {
  if (coalesced_.empty()) {
    for (const Step& member : members_of(step_)) coalesced_.emplace_back(member, members_, hosts_, nullptr);
  }
  Values values;
  for (Expectation& member : coalesced_) append(values, member.output_of(rank));
  return values;
}

/// The new group's members, as ranks of the world.
Values Expectation::split_of(int rank) const {
  const int color = split_choice(step_, rank).color;
  std::vector<std::pair<int, int>> order;
  for (int other = 0; other < size() && color != no_color; ++other) {
    const SplitChoice choice = split_choice(step_, other);
    if (choice.color == color) order.emplace_back(choice.key, other);
  }
  std::ranges::sort(order);
  Values values;
  for (const auto& [key, other] : order) values.push_back(static_cast<float>(members_[other]));
  return values;
}

Values Expectation::output_of(int rank) {
  if (step_.is_coalesced) return coalesced_output_of(rank);
  const bool is_root = rank == step_.root;
  Values values;
  switch (step_.verb) {
    case Verb::monitored_barrier:
    case Verb::barrier:
    case Verb::send: break;
    case Verb::split: return split_of(rank);
    case Verb::all_reduce: return reduction();
    case Verb::reduce:
      if (is_root) return reduction();
      return step_.form == Form::functional ? Values(step_.count) : part(rank, rank);
    case Verb::broadcast:
    case Verb::scatter: return part(step_.root, rank);
    case Verb::permute: return part((rank + size() - step_.root) % size(), rank);
    case Verb::reduce_scatter: return slice_of(reduction(), total(shares_from(step_, 0, rank)), share(step_, 0, rank));
    case Verb::gather:
      if (!is_root) return Values(step_.form == Form::object ? 0 : step_.count * size());
      [[fallthrough]];
    case Verb::all_gather:
    case Verb::all_to_all:
      for (int from = 0; from < size(); ++from) append(values, part(from, rank));
      for (int from = 0; from < size() && step_.has_dynamic_sizes(); ++from) {
        values.push_back(static_cast<float>(share(step_, from, rank)));
      }
      break;
    case Verb::recv:
      values = part(step_.root, rank);
      values.push_back(static_cast<float>(step_.root));
      break;
  }
  return values;
}

}  // namespace tutti::simulator
