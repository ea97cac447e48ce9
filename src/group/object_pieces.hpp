#pragma once

#include <tutti/codec.hpp>
#include <tutti/tensor.hpp>

namespace tutti::detail {

/// Encodes an object into several buffers, which a call sends from where they lie.
struct ObjectPieces {
  /// A writer that starts another buffer when a large one is full, and so never moves what it has.
  static ObjectWriter new_writer(std::int64_t max_bytes) noexcept;

  /// The buffers of `out` in order, as one or more owning tensors of `u8`.
  static std::vector<Tensor> take(ObjectWriter out);
};

}  // namespace tutti::detail
