#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>

namespace tutti::kernels {

using Sources = std::span<const std::byte* const>;
using Sinks = std::span<std::byte* const>;

/// The arithmetic of a `Tree`. Each node is called as `node(left, right, out, count)`, and `out` may be an input.
template <class Node>
struct Nodes {
  std::size_t source_bytes;  ///< The size of an element in a source, in a partial result and in a sink.
  std::size_t partial_bytes;
  std::size_t sink_bytes;
  Node whole;  ///< From the first source and the last to the result, if there are no others.
  Node widen;  ///< From one source, given twice, to a partial result. Used only if their sizes differ.
  Node leaf;   ///< From two sources to a partial result.
  Node inner;  ///< From two partial results to a third.
  Node root;   ///< From two partial results to the result.
};

/// Walks the fixed tree over any number of sources, a block of elements at a time, so that the partial results stay
/// on the stack and in the L1 cache.
template <class Node, std::size_t least_slot_bytes = 1024>
class Tree {
 public:
  /// An element must fit in a slot, which it does with up to 65,535 sources.
  static constexpr std::size_t largest_element_bytes = least_slot_bytes;

  Tree(const Nodes<Node>& nodes, Sources sources) noexcept : nodes_(nodes), sources_(sources) {
    const std::size_t slots = std::bit_width(sources.size());
    while (slots * slot_bytes_ > scratch_bytes) slot_bytes_ /= 2;
  }

  void run(Sinks sinks, std::size_t count) {
    const std::size_t block = slot_bytes_ / nodes_.partial_bytes;
    for (first_ = 0; first_ < count; first_ += block) {
      count_ = std::min(block, count - first_);
      const std::size_t offset = first_ * nodes_.sink_bytes;
      if (sinks.size() == 1) {
        finish(sinks[0] + offset);
      } else {
        finish(result_.data());
        for (std::byte* sink : sinks) std::memcpy(sink + offset, result_.data(), count_ * nodes_.sink_bytes);
      }
    }
  }

 private:
  static constexpr std::size_t scratch_bytes = 16 * least_slot_bytes;
  static constexpr std::size_t largest_slot_bytes = 2 * least_slot_bytes;

  [[nodiscard]] const std::byte* block_of(const std::byte* source) const noexcept {
    return source + (first_ * nodes_.source_bytes);
  }

  /// How many of `sources` are in the left subtree: the largest power of two that leaves something over, as pairing
  /// neighbours level by level gives.
  static std::size_t left_size(Sources sources) noexcept { return std::bit_floor(sources.size() - 1); }

  void finish(std::byte* out) {
    if (sources_.size() <= 2) {
      nodes_.whole(block_of(sources_.front()), block_of(sources_.back()), out, count_);
    } else {
      const std::byte* left = partial(sources_.first(left_size(sources_)), scratch_.data());
      const std::byte* right = partial(sources_.subspan(left_size(sources_)), scratch_.data() + slot_bytes_);
      nodes_.root(left, right, out, count_);
    }
  }

  /// Returns the result of a subtree. It uses at most `bit_width(sources.size())` slots, from `slot` on.
  [[gnu::noinline]] const std::byte* partial(Sources sources, std::byte* slot) {
    if (sources.size() == 1) {
      const std::byte* source = block_of(sources[0]);
      if (nodes_.source_bytes == nodes_.partial_bytes) return source;
      nodes_.widen(source, source, slot, count_);
    } else if (sources.size() == 2) {
      nodes_.leaf(block_of(sources[0]), block_of(sources[1]), slot, count_);
    } else {
      const std::byte* left = partial(sources.first(left_size(sources)), slot);
      const std::byte* right = partial(sources.subspan(left_size(sources)), slot + slot_bytes_);
      nodes_.inner(left, right, slot, count_);
    }
    return slot;
  }

  alignas(64) std::array<std::byte, scratch_bytes> scratch_;
  alignas(64) std::array<std::byte, largest_slot_bytes> result_;
  Nodes<Node> nodes_;
  Sources sources_;
  std::size_t slot_bytes_ = largest_slot_bytes;
  std::size_t first_ = 0;  // The current block.
  std::size_t count_ = 0;
};

}  // namespace tutti::kernels
