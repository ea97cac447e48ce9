// An IDX file is two zero bytes, the element type, the number of dimensions, each dimension as four big-endian
// bytes, and then the elements.
#include "idx.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace training {
namespace {

using Bytes = std::vector<std::uint8_t>;

constexpr std::uint8_t unsigned_byte_type = 0x08;

/// A file that may be gzipped, and may have ".gz" after its name.
class File {
 public:
  explicit File(const std::filesystem::path& path) : name_(path) {
    if (!std::filesystem::exists(name_)) {
      if (!std::filesystem::exists(name_ + ".gz")) fail("no such file, with or without .gz");
      name_ += ".gz";
    }
    file_.reset(gzopen(name_.c_str(), "rb"));
    if (!file_) fail(std::strerror(errno));
  }

  /// The buffer grows as the bytes arrive, so a wrong size in a header cannot exhaust memory.
  Bytes read(std::size_t size, std::string_view part) {
    constexpr std::size_t chunk_bytes = 1 << 20;
    Bytes bytes;
    while (bytes.size() < size) {
      const std::size_t start = bytes.size();
      bytes.resize(start + std::min(chunk_bytes, size - start));
      const std::size_t end = start + read_some(std::span(bytes).subspan(start));
      if (end < bytes.size()) fail(fmt::format("truncated: the {} has {} of its {} bytes", part, end, size));
    }
    return bytes;
  }

  void expect_end() {
    std::uint8_t extra = 0;
    if (read_some({&extra, 1}) > 0) fail("it has more data than its header declares");
    if (error() == Z_BUF_ERROR) fail("truncated: the gzip checksum is missing");
  }

  [[noreturn]] void fail(std::string_view why) const { throw std::runtime_error(fmt::format("{}: {}", name_, why)); }

 private:
  std::size_t read_some(std::span<std::uint8_t> bytes) {
    const int size = gzread(file_.get(), bytes.data(), static_cast<unsigned>(bytes.size()));
    if (size < 0) fail(error() == Z_ERRNO ? std::strerror(errno) : "the gzip data is corrupt");
    return size;
  }

  [[nodiscard]] int error() const {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    return code;
  }

  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
};

struct Array {
  std::size_t rows = 0;
  Bytes elements;
};

Array read_array(const std::filesystem::path& path, int dimensions) {
  File file(path);
  const Bytes magic = file.read(4, "header");
  if (magic[0] != 0 || magic[1] != 0) file.fail("not an IDX file");
  if (magic[2] != unsigned_byte_type) file.fail(fmt::format("element type {:#04x} is not unsigned byte", magic[2]));
  if (magic[3] != dimensions) file.fail(fmt::format("it has {} dimensions instead of {}", magic[3], dimensions));

  Array array;
  std::size_t total = 1;
  for (int dimension = 0; dimension < dimensions; ++dimension) {
    std::size_t size = 0;
    for (const std::uint8_t byte : file.read(4, "size of a dimension")) size = size * 256 + byte;
    if (size == 0 || size > std::numeric_limits<std::size_t>::max() / total) {
      file.fail(fmt::format("dimension {} has the impossible size {}", dimension, size));
    }
    if (dimension == 0) array.rows = size;
    total *= size;
  }
  array.elements = file.read(total, "data");
  file.expect_end();
  return array;
}

Images read_images(const std::filesystem::path& folder, const std::string& part) {
  const std::filesystem::path labels_path = folder / (part + "-labels-idx1-ubyte");
  Array images = read_array(folder / (part + "-images-idx3-ubyte"), 3);
  Array labels = read_array(labels_path, 1);
  if (labels.rows != images.rows) {
    throw std::runtime_error(
        fmt::format("{}: {} labels for {} images", labels_path.string(), labels.rows, images.rows));
  }
  return {.pixels_each = images.elements.size() / images.rows,
          .pixels = std::move(images.elements),
          .labels = std::move(labels.elements)};
}

}  // namespace

DataSet read_data_set(const std::filesystem::path& folder) {
  DataSet data;
  data.train = read_images(folder, "train");
  data.test = read_images(folder, "t10k");
  if (data.train.pixels_each != data.test.pixels_each) {
    throw std::runtime_error(fmt::format("{}: the training images have {} pixels, but the test images {}",
                                         folder.string(), data.train.pixels_each, data.test.pixels_each));
  }
  data.classes = 1U + std::max(std::ranges::max(data.train.labels), std::ranges::max(data.test.labels));
  return data;
}

}  // namespace training
