#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

/// Files whose every block has a checksum, so that a reader can check just what it reads. The checksums are in a second
/// file, since the first must stay plain safetensors. Everything blocks, and every error names its file.
namespace tutti::checkpoint {

using Path = std::filesystem::path;

/// The first 8 bytes of the SHA-256 of `label`, `number` and `bytes`.
std::uint64_t checksum_of(std::string_view label, std::uint64_t number, std::string_view bytes);

/// Throws `mismatch`, as in "'a.json' is damaged: it is not JSON".
[[noreturn]] void raise_damaged(const Path& path, std::string_view how);

/// Writes a whole file, and waits until it is on the disk.
void write_durably(const Path& path, std::string_view bytes);
/// Waits until a folder's entries are on the disk.
void sync_folder(const Path& folder);

class FileWriter {
 public:
  /// `label` goes into every checksum, so that a file from elsewhere does not pass for this one.
  FileWriter(Path path, std::string label);

  void append(std::string_view bytes);
  /// Puts both files on the disk, and returns the size of the first.
  std::uint64_t finish();

 private:
  void write_blocks(std::string_view bytes);

  Path path_;
  std::string label_;
  Descriptor file_;
  Descriptor sums_;
  std::string unwritten_;
  std::uint64_t written_ = 0;
};

class FileReader {
 public:
  /// What `FileWriter` was given, and gave.
  struct Expected {
    std::string label;
    std::uint64_t bytes;
  };

  /// Without `expected`, the file has no checksums.
  explicit FileReader(Path path, std::optional<Expected> expected = std::nullopt);

  [[nodiscard]] const Path& path() const noexcept { return path_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  void read(std::uint64_t offset, std::span<char> bytes);
  std::string read(std::uint64_t offset, std::uint64_t count);

 private:
  void load_blocks(std::uint64_t first, std::uint64_t end);

  Path path_;
  std::optional<Expected> expected_;
  Descriptor file_;
  Descriptor sums_;
  std::uint64_t size_;
  std::string blocks_;  // The last that were read and checked, which the next read may share.
  std::uint64_t blocks_start_ = 0;
};

}  // namespace tutti::checkpoint
