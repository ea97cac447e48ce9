#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace training {

/// Labelled greyscale images of one size. There is at least one.
struct Images {
  std::size_t pixels_each = 0;
  std::vector<std::uint8_t> pixels;
  std::vector<std::uint8_t> labels;

  [[nodiscard]] std::size_t count() const { return labels.size(); }
  [[nodiscard]] std::span<const std::uint8_t> image(std::size_t index) const {
    return std::span(pixels).subspan(index * pixels_each, pixels_each);
  }
};

struct DataSet {
  Images train;
  Images test;
  std::size_t classes = 0;  ///< One more than the highest label.
};

/// Reads the four IDX files of MNIST or a data set like it, each gzipped or not.
/// Throws `std::runtime_error`, naming the file, if one is missing, truncated or malformed.
DataSet read_data_set(const std::filesystem::path& folder);

}  // namespace training
