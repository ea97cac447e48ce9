#include "group/describe.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::describe_call {
namespace {

/// Elements per rank: `count` each, unless `counts` says otherwise.
struct Shares {
  [[nodiscard]] std::int64_t of(int rank) const noexcept { return counts.empty() ? count : counts[rank]; }

  std::int64_t count = 0;
  std::vector<std::int64_t> counts;
};

/// Equal shares have one form however they were given, so that such calls match.
Shares simplified(std::vector<std::int64_t> counts) {
  if (std::ranges::count(counts, counts.front()) == std::ssize(counts)) return {.count = counts.front(), .counts = {}};
  return {.count = 0, .counts = std::move(counts)};
}

/// Adds a side of the call that has a part per rank, and returns the parts' sizes.
template <class Item>
Shares add_parts(Draft& draft, const OneOrList<Item>& side, Splits splits) {
  constexpr bool is_output = std::is_same_v<Item, Output>;
  constexpr std::string_view name = is_output ? "output" : "input";
  const int ranks = draft.size();
  for (const Item& item : side.items()) is_output ? draft.write(item) : draft.read(item);
  std::vector<std::int64_t> counts;
  if (side.is_list()) {
    if (!splits.empty()) reject("the {} is a list, so it takes no splits", name);
    if (std::ssize(side.items()) != ranks) {
      reject("the {} list has {} tensors, but needs one for each of {} ranks", name, side.items().size(), ranks);
    }
    for (const Item& item : side.items()) counts.push_back(item.unfinished().numel());
    return simplified(std::move(counts));
  }
  const Tensor& tensor = side.items().front().unfinished();
  if (splits.empty()) {
    // Only all_to_all promises to split along dimension 0. The others take any shape, as c10d does.
    const bool splits_rows = draft.collective().kind == CallKind::all_to_all;
    if (splits_rows && (tensor.ndim() == 0 || tensor.shape()[0] % ranks != 0)) rows_by_rank(tensor, {}, ranks, name);
    if (tensor.numel() % ranks != 0) {
      reject("the {} has {} elements, which {} ranks cannot share equally", name, tensor.numel(), ranks);
    }
    return {.count = tensor.numel() / ranks, .counts = {}};
  }
  counts = rows_by_rank(tensor, splits, ranks, name);
  for (std::int64_t& count : counts) count *= row_elements(tensor, name);
  return simplified(std::move(counts));
}

/// For a call in which this rank's own tensor, `own`, is its share of the other side.
void set_shares(Draft& draft, Shares shares, std::vector<std::int64_t>& counts, const Input& own,
                std::string_view name) {
  const std::int64_t elements = own.unfinished().numel();
  if (elements != shares.of(draft.rank())) {
    reject("the {} has {} elements, but this rank's part of the {} has {}", name, elements,
           name == "input" ? "output" : "input", shares.of(draft.rank()));
  }
  if (!shares.counts.empty()) {
    if (has_root(draft.collective().kind)) {
      reject("the parts must be equal, but have {} elements", joined(shares.counts));
    }
    draft.agree_on(mix_all(0, shares.counts));
  }
  draft.collective().count = shares.count;
  counts = std::move(shares.counts);
}

}  // namespace

std::int64_t row_elements(const Tensor& tensor, std::string_view argument) {
  if (tensor.ndim() == 0) reject("the {} has no dimension 0 to split", argument);
  std::int64_t elements = 1;
  for (int dim = 1; dim < tensor.ndim(); ++dim) elements *= tensor.shape()[dim];
  return elements;
}

std::vector<std::int64_t> rows_by_rank(const Tensor& tensor, Splits splits, int ranks, std::string_view argument) {
  row_elements(tensor, argument);
  const std::int64_t rows = tensor.shape()[0];
  if (splits.empty()) {
    if (rows % ranks != 0) {
      reject("dimension 0 of the {} is {}, which {} ranks cannot share equally", argument, rows, ranks);
    }
    std::vector<std::int64_t> equal(ranks, rows / ranks);
    return equal;
  }
  if (std::ssize(splits) != ranks) {
    reject("the {} has {} splits, but needs one for each of {} ranks", argument, splits.size(), ranks);
  }
  std::int64_t left = rows;
  for (const std::int64_t split : splits) {
    if (split < 0) reject("the {} has a negative split: {}", argument, joined(splits));
    left = split > left ? -1 : left - split;
  }
  if (left != 0) {
    reject("the splits of the {} ({}) do not add up to its dimension 0, which is {}", argument, joined(splits), rows);
  }
  return {splits.begin(), splits.end()};
}

void reduction(Draft& draft, const Reduction& op) {
  draft.set_reduction(op);
  draft.collective().count = draft.collective().input.count();
}

void broadcast(Draft& draft, const Input& output, const Input& input, int root) {
  draft.set_root(root);
  if (root == draft.rank() && &output == &input) {
    // The root's output is its input, and so is never really written: it may be read-only or overlap itself.
    draft.read(input);
    draft.keep_input();
  } else {
    root == draft.rank() ? draft.read(input) : draft.await(input);
    draft.write(output);
  }
  draft.collective().count = output.unfinished().numel();
}

void all_gather(Draft& draft, const Outputs& output, const Input& input, Splits splits) {
  draft.read(input);
  set_shares(draft, add_parts(draft, output, splits), draft.collective().output_counts, input, "input");
}

void reduce_scatter(Draft& draft, const Output& output, const Inputs& input, const Reduction& op, Splits splits) {
  draft.write(output);
  set_shares(draft, add_parts(draft, input, splits), draft.collective().input_counts, output, "output");
  draft.set_reduction(op);
}

void gather(Draft& draft, const Outputs& output, const Input& input, int root) {
  draft.set_root(root);
  if (root == draft.rank()) return all_gather(draft, output, input, {});
  for (const Output& unused : output.items()) draft.await(unused);
  draft.read(input);
  draft.collective().count = input.unfinished().numel();
}

void scatter(Draft& draft, const Output& output, const Inputs& input, int root) {
  draft.set_root(root);
  draft.write(output);
  draft.collective().count = output.unfinished().numel();
  if (root != draft.rank()) {
    for (const Input& unused : input.items()) draft.await(unused);
    return;
  }
  set_shares(draft, add_parts(draft, input, {}), draft.collective().input_counts, output, "output");
}

void all_to_all(Draft& draft, const Outputs& output, const Inputs& input, Splits output_splits, Splits input_splits) {
  const Shares sent = add_parts(draft, input, input_splits);
  const Shares received = add_parts(draft, output, output_splits);
  if (sent.of(draft.rank()) != received.of(draft.rank())) {
    reject("this rank's own part has {} elements in the input, but {} in the output", sent.of(draft.rank()),
           received.of(draft.rank()));
  }
  Collective& collective = draft.collective();
  if (sent.counts.empty() && received.counts.empty()) {
    collective.count = sent.count;
    return;
  }
  for (int rank = 0; rank < draft.size(); ++rank) {
    collective.input_counts.push_back(sent.of(rank));
    collective.output_counts.push_back(received.of(rank));
  }
}

void send(Draft& draft, const Input& tensor, int destination) {
  draft.set_root(destination, "destination");
  draft.read(tensor);
  draft.collective().count = tensor.unfinished().numel();
  if (tensor.unfinished().ndim() != 1) {
    draft.operation().call.shape = std::make_unique<Shape>(tensor.unfinished().shape());
  }
}

void receive_from(Draft& draft, int source) {
  if (source == any_source) {
    draft.collective().root = any_source;
  } else {
    draft.set_root(source, "source");
  }
}

}  // namespace tutti::describe_call
