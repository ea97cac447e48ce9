#pragma once

#include <tutti/dtype.hpp>
#include <tutti/shape.hpp>

#include <map>

#include "checkpoint/checked_file.hpp"

/// A safetensors file is the length of its header in 8 bytes, that header in JSON, and then the tensors' bytes.
namespace tutti::checkpoint {

struct StoredTensor {
  DType dtype;
  Shape shape;
  std::uint64_t start = 0;  ///< Where its bytes begin in the file.
};

/// The format's name for `dtype`, as in "F32". Empty if it has none.
std::string_view stored_name_of(DType dtype) noexcept;

/// All that goes before the bytes of `tensors`, which follow in that order. Their `start` is not used.
std::string make_header(const std::vector<std::pair<std::string, StoredTensor>>& tensors);

/// The tensors of a file. Those that Tutti has no dtype or too few dimensions for are left out.
std::map<std::string, StoredTensor> read_header(FileReader& file);

}  // namespace tutti::checkpoint
