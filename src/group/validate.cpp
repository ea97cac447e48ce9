#include "group/validate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::validate {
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

/// The parts of a side that is a list, or has splits.
template <class Item>
[[gnu::noinline]] Shares uneven_parts(const OneOrList<Item>& side, Splits splits, int ranks, std::string_view name) {
  std::vector<std::int64_t> counts;
  if (side.is_list()) {
    if (!splits.empty()) reject("the {} is a list, so it takes no splits", name);
    if (std::ssize(side.items()) != ranks) {
      reject("the {} list has {} tensors, but needs one for each of {} ranks", name, side.items().size(), ranks);
    }
    for (const Item& item : side.items()) counts.push_back(item.unfinished().numel());
  } else {
    const Tensor& tensor = side.items().front().unfinished();
    counts = rows_by_rank(tensor, splits, ranks, name);
    for (std::int64_t& count : counts) count *= row_elements(tensor, name);
  }
  return simplified(std::move(counts));
}

/// Adds a side of the call that has a part per rank, and returns the parts' sizes.
template <class Item>
Shares add_parts(CallBuilder& builder, const OneOrList<Item>& side, Splits splits) {
  constexpr bool is_output = std::is_same_v<Item, Output>;
  constexpr std::string_view name = is_output ? "output" : "input";
  const int ranks = builder.size();
  for (const Item& item : side.items()) is_output ? builder.write(item) : builder.read(item);
  if (side.is_list() || !splits.empty()) return uneven_parts(side, splits, ranks, name);
  const Tensor& tensor = side.items().front().unfinished();
  // Only all_to_all promises to split along dimension 0. The others take any shape, as c10d does.
  const bool splits_rows = builder.collective().kind == CallKind::all_to_all;
  if (splits_rows && (tensor.ndim() == 0 || tensor.shape()[0] % ranks != 0)) rows(tensor, {}, ranks, name);
  if (tensor.numel() % ranks != 0) {
    reject("the {} has {} elements, which {} ranks cannot share equally", name, tensor.numel(), ranks);
  }
  return {.count = tensor.numel() / ranks, .counts = {}};
}

/// For a call in which this rank's own tensor, `own`, is its share of the other side.
void set_shares(CallBuilder& builder, Shares shares, std::vector<std::int64_t>& counts, const Input& own,
                std::string_view name) {
  const std::int64_t elements = own.unfinished().numel();
  if (elements != shares.of(builder.rank())) {
    reject("the {} has {} elements, but this rank's part of the {} has {}", name, elements,
           name == "input" ? "output" : "input", shares.of(builder.rank()));
  }
  if (!shares.counts.empty()) {
    if (has_root(builder.collective().kind)) {
      reject("the parts must be equal, but have {} elements", joined(shares.counts));
    }
    builder.hash_into_signature(mix_all(0, shares.counts));
  }
  builder.collective().count = shares.count;
  counts = std::move(shares.counts);
}

}  // namespace

std::int64_t row_elements(const Tensor& tensor, std::string_view argument) {
  if (tensor.ndim() == 0) reject("the {} has no dimension 0 to split", argument);
  std::int64_t elements = 1;
  for (int dim = 1; dim < tensor.ndim(); ++dim) elements *= tensor.shape()[dim];
  return elements;
}

[[gnu::noinline]] void rows(const Tensor& tensor, Splits splits, int ranks, std::string_view argument) {
  row_elements(tensor, argument);
  const std::int64_t rows = tensor.shape()[0];
  if (splits.empty()) {
    if (rows % ranks == 0) return;
    reject("dimension 0 of the {} is {}, which {} ranks cannot share equally", argument, rows, ranks);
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
}

std::vector<std::int64_t> rows_by_rank(const Tensor& tensor, Splits splits, int ranks, std::string_view argument) {
  rows(tensor, splits, ranks, argument);
  return splits.empty() ? std::vector(ranks, tensor.shape()[0] / ranks) : std::vector(splits.begin(), splits.end());
}

void reduction(CallBuilder& builder, const Reduction& op) {
  builder.set_reduction(op);
  builder.collective().count = builder.collective().input.count();
}

void broadcast(CallBuilder& builder, const Input& output, const Input& input, int root) {
  builder.set_root(root);
  if (root == builder.rank() && &output == &input) {
    // The root's output is its input, and so is never really written: it may be read-only or overlap itself.
    builder.keep(input);
  } else {
    root == builder.rank() ? builder.read(input) : builder.await(input);
    builder.write(output);
  }
  builder.compare_structs_of(input);
  builder.collective().count = output.unfinished().numel();
}

void all_gather(CallBuilder& builder, const Outputs& output, const Input& input, Splits splits) {
  builder.read(input);
  set_shares(builder, add_parts(builder, output, splits), builder.collective().output_counts, input, "input");
}

void reduce_scatter(CallBuilder& builder, const Output& output, const Inputs& input, const Reduction& op,
                    Splits splits) {
  builder.write(output);
  set_shares(builder, add_parts(builder, input, splits), builder.collective().input_counts, output, "output");
  builder.set_reduction(op);
}

void gather(CallBuilder& builder, const Outputs& output, const Input& input, int root) {
  builder.set_root(root);
  if (root == builder.rank()) {
    all_gather(builder, output, input, {});
    return builder.compare_structs_of(input);
  }
  for (const Output& unused : output.items()) builder.await(unused);
  builder.read(input);
  builder.collective().count = input.unfinished().numel();
}

void scatter(CallBuilder& builder, const Output& output, const Inputs& input, int root) {
  builder.set_root(root);
  builder.write(output);
  builder.collective().count = output.unfinished().numel();
  if (root != builder.rank()) {
    for (const Input& unused : input.items()) builder.await(unused);
    return;
  }
  set_shares(builder, add_parts(builder, input, {}), builder.collective().input_counts, output, "output");
  builder.compare_structs_of(output);
}

void all_to_all(CallBuilder& builder, const Outputs& output, const Inputs& input, Splits output_splits,
                Splits input_splits) {
  const Shares sent = add_parts(builder, input, input_splits);
  const Shares received = add_parts(builder, output, output_splits);
  if (sent.of(builder.rank()) != received.of(builder.rank())) {
    reject("this rank's own part has {} elements in the input, but {} in the output", sent.of(builder.rank()),
           received.of(builder.rank()));
  }
  Collective& collective = builder.collective();
  if (sent.counts.empty() && received.counts.empty()) {
    collective.count = sent.count;
    return;
  }
  for (int rank = 0; rank < builder.size(); ++rank) {
    collective.input_counts.push_back(sent.of(rank));
    collective.output_counts.push_back(received.of(rank));
  }
}

void send(CallBuilder& builder, const Input& tensor, int destination) {
  builder.set_root(destination, "destination");
  builder.read(tensor);
  builder.collective().count = tensor.unfinished().numel();
  if (tensor.unfinished().ndim() != 1) builder.call().shape = tensor.unfinished().shape();
}

void receive_from(CallBuilder& builder, int source) {
  if (source == any_source) {
    builder.collective().root = any_source;
  } else {
    builder.set_root(source, "source");
  }
}

}  // namespace tutti::validate
