#pragma once

#include <tutti/placement.hpp>

#include <map>

#include "checkpoint/checked_file.hpp"

namespace tutti::checkpoint {

/// Where each shard of a checkpoint is. Putting its file in place is what makes a save appear. docs/checkpoints.md has
/// the format.
struct Index {
  static constexpr const char* file_name = "tutti-checkpoint.json";

  struct Shard {
    int rank;  ///< The rank that wrote it, under its tensor's name.
    ShardRegion region;
  };
  struct Entry {
    DType dtype;
    Shape shape;
    std::vector<Shard> shards{};  ///< They cover the tensor, and do not overlap.
  };

  /// Errors name `path`.
  static Index parse(const std::string& text, const Path& path);
  [[nodiscard]] std::string text() const;

  /// A rank's file, from the checkpoint's folder.
  [[nodiscard]] std::string file_of(int rank) const;

  std::string save;                         ///< The sub-folder of its files.
  std::map<int, std::uint64_t> file_bytes;  ///< By rank.
  std::map<std::string, Entry> tensors;
};

/// Whether `name` can be that of a tensor.
bool is_storable_name(const std::string& name);

std::string new_save_name();
bool is_save_name(std::string_view name) noexcept;

}  // namespace tutti::checkpoint
