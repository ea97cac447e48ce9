#pragma once

#include <tutti/dist_tensor.hpp>

#include <map>
#include <string>
#include <variant>

/// Tensors in safetensors files, which any number of ranks can save and any other number can load.
namespace tutti::checkpoint {

/// The tensors that one rank saves or loads, by name. It shares their elements, and copies none.
class TUTTI_API State {
 public:
  using Entry = std::variant<Input, DistTensor>;

  /// Adds a tensor that is whole on this rank. Both forms throw `errc::invalid_argument` if the name is taken.
  State& add(std::string name, const Input& tensor) { return insert(std::move(name), tensor); }
  State& add(std::string name, const DistTensor& tensor) { return insert(std::move(name), tensor); }

  /// For Tutti's own use.
  [[nodiscard]] const std::map<std::string, Entry>& entries() const noexcept { return entries_; }

 private:
  State& insert(std::string name, Entry entry);

  std::map<std::string, Entry> entries_;
};

/// Writes the tensors of all the ranks of `group` to `folder`, which they must share, in place of any checkpoint there.
/// It appears whole or not at all. Each rank writes only shards that it has, on a thread of the call's own.
///
/// Matching:  every member calls it, in the same order as its other saves, loads and `new_group`s of all the ranks.
/// Names:     ranks may give different ones. Of a tensor or a shard that several have, one rank's is written.
/// Lifetime:  the tensors are the call's until it has finished, and must not change meanwhile.
/// Failure:   every rank gets the same error, which names the file or the tensor. `group` stays usable.
/// Timeout:   that of `options` is for each wait for the slowest rank.
TUTTI_API Work save(const Group& group, const std::string& folder, const State& state, const CallOptions& options = {});

/// Fills the tensors of `state` from a folder that `save` wrote, or from one safetensors file. Each rank reads only its
/// own parts, whatever the mesh and the placements were. Tensors that `state` does not name are passed over.
///
/// It matches and fails as `save` does. A missing tensor or file, a truncated file, or another shape or dtype is found
/// before any tensor is changed. After a damaged file, the tensors are unspecified.
TUTTI_API Work load(const Group& group, const std::string& path, const State& state, const CallOptions& options = {});

/// The shape and dtype of each tensor at `path`. Empty if no checkpoint is there. It blocks, and sends nothing.
TUTTI_API std::map<std::string, DistSpec> contents(const std::string& path);

}  // namespace tutti::checkpoint
