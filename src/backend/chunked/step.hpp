#pragma once

#include <tutti/call_kind.hpp>
#include <tutti/reduction.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace tutti::chunked {

/// A block of bytes for each rank, anywhere after `base`.
struct Blocks {
  std::byte* base = nullptr;
  std::vector<std::size_t> offsets{};
  std::vector<std::size_t> lengths{};

  [[nodiscard]] std::byte* operator[](int rank) const noexcept { return base + offsets[rank]; }
};

/// The lengths and offsets of `Blocks`, as arrays of a library's own integers.
template <class Integer>
struct Layout {
  /// `skipped` is a rank whose block is left out.
  void set(const Blocks& blocks, std::optional<int> skipped = {}) {
    lengths.assign(blocks.lengths.begin(), blocks.lengths.end());
    offsets.assign(blocks.offsets.begin(), blocks.offsets.end());
    if (skipped) lengths[*skipped] = 0;
  }

  std::vector<Integer> lengths;
  std::vector<Integer> offsets;
};

/// One collective of a library, on dense memory of bounded size, among two or more ranks. An input may be its output
/// exactly, and no other input is written.
///
/// | kind               | input                          | output                                            |
/// |--------------------|--------------------------------|---------------------------------------------------|
/// | barrier            |                                |                                                   |
/// | broadcast          |                                | block 0, which the root has filled                |
/// | all_reduce, reduce | block 0                        | block 0, on every rank                            |
/// | all_gather         |                                | end to end from the base, with this rank's filled |
/// | gather             | the root's block               | at the root, end to end from the base             |
/// | scatter            | at the root, as for `gather`   | the root's block                                  |
/// | all_to_all         | every block but this rank's    | every block but this rank's                       |
struct Step {
  /// For a reduction.
  [[nodiscard]] bool is_in_place() const noexcept { return (*input)[0] == (*output)[0]; }

  CallKind kind = CallKind::barrier;
  const Blocks* input = nullptr;
  const Blocks* output = nullptr;
  int root = 0;
  // For a reduction, whose `op` is any built-in but avg and premul_sum.
  DType dtype = DType::u8;
  ReduceOp op = ReduceOp::sum;
  std::int64_t count = 0;
};

}  // namespace tutti::chunked
