#include <algorithm>

#include "base/raise.hpp"
#include "base/shortage.hpp"
#include "checkpoint/background_call.hpp"
#include "checkpoint/index.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/safetensors.hpp"
#include "mesh/shards.hpp"
#include "tensor/geometry.hpp"

namespace tutti::checkpoint {
namespace {

/// A checkpoint's folder, or one safetensors file as if it were the folder of one rank.
class Source {
 public:
  /// The text of the index at `path`. Empty if that is a file.
  static std::string read_index(const Path& path) {
    if (!std::filesystem::is_directory(path)) return "";
    FileReader file(path / Index::file_name);
    if (file.size() == 0) raise_damaged(file.path(), "it is truncated");
    return file.read(0, file.size());
  }

  Source(Path path, const std::string& index_text) : path_(std::move(path)) {
    if (!index_text.empty()) {
      index_ = Index::parse(index_text, path_ / Index::file_name);
      return;
    }
    FileReader file = open(0);
    for (const auto& [name, stored] : read_header(file)) {
      index_.tensors[name] = {.dtype = stored.dtype,
                              .shape = stored.shape,
                              .shards = {{.rank = 0, .region = mesh::region_of(stored.shape, {}, {})}}};
    }
  }

  [[nodiscard]] const Index& index() const noexcept { return index_; }

  [[nodiscard]] FileReader open(int rank) const {
    if (index_.save.empty()) return FileReader(path_);
    const std::string name = index_.file_of(rank);
    return FileReader(path_ / name, FileReader::Expected{.label = name, .bytes = index_.file_bytes.at(rank)});
  }

  /// Throws unless the source can fill `part`.
  [[nodiscard]] const Index::Entry& entry_for(const Part& part) const {
    const auto found = index_.tensors.find(part.name);
    if (found == index_.tensors.end()) raise(errc::mismatch, "'{}' has no tensor '{}'", path_.string(), part.name);
    const Index::Entry& entry = found->second;
    if (entry.dtype != part.dtype() || entry.shape != part.whole) {
      raise(errc::mismatch, "the tensor '{}' is {} {} in '{}', but {} {} here", part.name, entry.dtype, entry.shape,
            path_.string(), part.dtype(), part.whole);
    }
    return entry;
  }

 private:
  Path path_;
  Index index_;
};

/// What a part needs of one stored shard.
struct Piece {
  const Part* part;
  ShardRegion shard;
  std::uint64_t start = 0;  // Where the shard's bytes begin in their file.
};

/// The pieces that fill `parts`, by the rank whose file has them. It checks all but the bytes themselves.
std::map<int, std::vector<Piece>> find_pieces(const Source& source, const std::vector<Part>& parts) {
  std::map<int, std::vector<Piece>> pieces;
  for (const Part& part : parts) {
    const Tensor& tensor = part.local.unfinished();
    if (tensor.is_read_only() || overlaps_itself(tensor))
      reject("the tensor '{}' is read-only, or overlaps itself", part.name);
    for (const auto& [rank, region] : source.entry_for(part).shards) {
      if (mesh::volume_of(mesh::intersection(region, part.region)) > 0)
        pieces[rank].push_back({.part = &part, .shard = region});
    }
  }
  for (auto& [rank, wanted] : pieces) {
    FileReader file = source.open(rank);
    const std::map<std::string, StoredTensor> header = read_header(file);
    for (Piece& piece : wanted) {
      const auto stored = header.find(piece.part->name);
      if (stored == header.end() || stored->second.shape != piece.shard.shape ||
          stored->second.dtype != piece.part->dtype()) {
        raise_damaged(file.path(), fmt::format("it lacks its shard of the tensor '{}'", piece.part->name));
      }
      piece.start = stored->second.start;
    }
    std::ranges::sort(wanted, {}, &Piece::start);
  }
  return pieces;
}

/// Reads `slab`, which lies within the piece's shard, in the longest runs that are whole in the file.
void read_slab(FileReader& file, const Piece& piece, const ShardRegion& slab, const Tensor& dense) {
  const Shape& stored = piece.shard.shape;
  std::size_t outer_dims = stored.size();
  std::int64_t run = 1;
  for (bool is_whole = true; outer_dims > 0 && is_whole;) {
    --outer_dims;
    run *= slab.shape[outer_dims];
    is_whole = slab.shape[outer_dims] == stored[outer_dims];
  }
  const std::size_t element_bytes = size_of(dense.dtype());
  const std::span bytes(static_cast<char*>(dense.mutable_data()), dense.nbytes());
  for (std::int64_t done = 0; done < dense.numel(); done += run) {
    std::int64_t position = 0;
    std::int64_t stride = 1;
    std::int64_t rest = done;
    for (std::size_t dim = stored.size(); dim-- > 0; stride *= stored[dim]) {
      position += (slab.offset[dim] - piece.shard.offset[dim] + (rest % slab.shape[dim])) * stride;
      rest /= slab.shape[dim];
    }
    file.read(piece.start + (position * element_bytes), bytes.subspan(done * element_bytes, run * element_bytes));
  }
}

void read_piece(const Background& call, FileReader& file, const Piece& piece) {
  const Part& part = *piece.part;
  const Tensor tensor = call.await(part.local);
  for_each_slab(mesh::intersection(piece.shard, part.region), part.dtype(), [&](const ShardRegion& slab) {
    call.check_wanted();
    const Tensor place = mesh::view_of(tensor, part.region, slab);
    const Tensor dense = place.is_contiguous() ? place : Tensor::empty(slab.shape, part.dtype());
    read_slab(file, piece, slab, dense);
    if (!place.is_contiguous()) place.copy_from(dense);
  });
}

/// Only rank 0 reads the index, so that all load the same save.
void load_state(const Background& call, const Path& path, const State& state) {
  std::string index_text;
  call.run_on_all([&] {
    if (call.group().rank() == 0) index_text = Source::read_index(path);
  });
  index_text = call.group().broadcast_object(index_text, 0, call.options()).wait();
  std::optional<Source> source;
  std::vector<Part> parts;
  std::map<int, std::vector<Piece>> pieces;
  call.run_on_all([&] {
    parts = parts_of(state);
    pieces = find_pieces(source.emplace(path, index_text), parts);
  });
  call.run_on_all([&] {
    for (const auto& [rank, wanted] : pieces) {
      FileReader file = source.value().open(rank);
      for (const Piece& piece : wanted) read_piece(call, file, piece);
    }
  });
}

}  // namespace

Work load(const Group& group, const std::string& path, const State& state, const CallOptions& options) {
  return reporting_shortage([&] {
    const Path whole = path.empty() ? Path() : std::filesystem::absolute(path);
    return start_in_background(group, "checkpoint::load", options, locals_of(state),
                               [=](const Background& call) { load_state(call, whole, state); });
  });
}

std::map<std::string, DistSpec> contents(const std::string& path) try {
  std::map<std::string, DistSpec> specs;
  if (!std::filesystem::exists(std::filesystem::is_directory(path) ? Path(path) / Index::file_name : Path(path)))
    return specs;
  const Source source(path, Source::read_index(path));
  for (const auto& [name, entry] : source.index().tensors) specs.emplace(name, DistSpec(entry.shape, entry.dtype, {}));
  return specs;
} catch (const std::filesystem::filesystem_error& error) {
  reject("cannot read '{}': {}", path, error.code().message());
}

}  // namespace tutti::checkpoint
