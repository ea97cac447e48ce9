// Rank 0 leads a save. It learns what each rank has, says who writes what, and puts the index in place once all have.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/bytes.hpp"
#include "base/shortage.hpp"
#include "checkpoint/background_call.hpp"
#include "checkpoint/index.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/safetensors.hpp"
#include "mesh/shards.hpp"

namespace tutti::checkpoint {
namespace {

namespace fs = std::filesystem;

/// What a rank tells rank 0 of a `Part`, besides its name.
struct Offer {
  std::int64_t dtype;
  Shape whole;
  ShardRegion region;
  std::uint64_t tiling;
};

std::string offers_of(const std::vector<Part>& parts) {
  ByteWriter offers;
  for (const Part& part : parts) {
    offers.text(part.name).value(Offer{
        .dtype = static_cast<int>(part.dtype()), .whole = part.whole, .region = part.region, .tiling = part.tiling});
  }
  return offers.bytes();
}

/// Lists each shard once, with the lowest rank that has it.
class IndexBuilder {
 public:
  /// Returns, for each of the rank's offers, whether it is to be written.
  std::string add(int rank, const std::string& offers) {
    std::string chosen;
    for (ByteReader reader(offers); !reader.is_at_end();) {
      const std::string name(reader.text());
      chosen += add(rank, name, reader.value<Offer>()) ? '\1' : '\0';
    }
    return chosen;
  }

  std::map<std::string, Index::Entry> finish() && {
    for (const auto& [name, entry] : tensors_) {
      std::int64_t missing = mesh::volume_of({.shape = entry.shape});
      for (const Index::Shard& shard : entry.shards) missing -= mesh::volume_of(shard.region);
      if (missing != 0) raise(errc::mismatch, "some shards of the tensor '{}' were given by no rank", name);
    }
    return std::move(tensors_);
  }

 private:
  struct Seen {
    int first_rank;
    std::uint64_t tiling;
    std::set<std::vector<std::int64_t>> offsets{};
  };

  bool add(int rank, const std::string& name, const Offer& offer) {
    const auto dtype = static_cast<DType>(offer.dtype);
    Index::Entry& entry = tensors_.try_emplace(name, Index::Entry{.dtype = dtype, .shape = offer.whole}).first->second;
    Seen& seen = seen_.try_emplace(name, Seen{.first_rank = rank, .tiling = offer.tiling}).first->second;
    if (entry.dtype != dtype || entry.shape != offer.whole) {
      raise(errc::mismatch, "the tensor '{}' is {} {} on rank {}, but {} {} on rank {}", name, entry.dtype, entry.shape,
            seen.first_rank, dtype, offer.whole, rank);
    }
    if (seen.tiling != offer.tiling)
      raise(errc::mismatch, "ranks {} and {} shard the tensor '{}' differently", seen.first_rank, rank, name);
    if (mesh::volume_of(offer.region) == 0) return false;
    if (!seen.offsets.emplace(offer.region.offset.begin(), offer.region.offset.end()).second) return false;
    entry.shards.push_back({.rank = rank, .region = offer.region});
    return true;
  }

  std::map<std::string, Index::Entry> tensors_;
  std::map<std::string, Seen> seen_;
};

/// Rank 0's hold on a checkpoint's folder during one save. Unless that is committed, its files are removed.
class Replacement {
 public:
  Replacement(Path folder, std::string save) : folder_(std::move(folder)), save_(std::move(save)) {
    std::error_code ignored;  // Making the lock then says what is wrong.
    fs::create_directories(folder_, ignored);
    lock_ = Descriptor(::open((folder_ / "tutti-checkpoint.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666),
                       fmt::format("write in '{}'", folder_.string()));
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      reject("another save to '{}' is under way", folder_.string());
    remove_unfinished_saves();
    const std::string action = fmt::format("create '{}'", (folder_ / save_).string());
    if (::mkdir((folder_ / save_).c_str(), 0777) != 0) raise_errno(action);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    try {
      if (!is_committed_) fs::remove_all(folder_ / save_);
    } catch (const std::exception&) {  // The next save removes it.
    }
  }

  void commit(const Index& index) {
    const Path draft = folder_ / save_ / Index::file_name;
    write_durably(draft, index.text());
    sync_folder(folder_);
    const std::string action = fmt::format("replace '{}'", (folder_ / Index::file_name).string());
    if (::rename(draft.c_str(), (folder_ / Index::file_name).c_str()) != 0) raise_errno(action);
    is_committed_ = true;
    sync_folder(folder_);
    remove_saves_except(save_);
  }

 private:
  /// What killed saves have left could fill the disk, so that no later one finished. An index that cannot be read may
  /// still be mended, so all is then kept.
  void remove_unfinished_saves() const try {
    const Path path = folder_ / Index::file_name;
    if (std::error_code unknown; !fs::exists(path, unknown) && !unknown) return remove_saves_except("");
    FileReader index(path);
    remove_saves_except(Index::parse(index.read(0, index.size()), path).save);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }

  void remove_saves_except(const std::string& kept) const {
    std::error_code ignored;  // The next save tries again.
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
      const std::string name = entry.path().filename();
      if (is_save_name(name) && name != kept) fs::remove_all(entry.path(), ignored);
    }
  }

  Path folder_;
  std::string save_;
  Descriptor lock_;
  bool is_committed_ = false;
};

/// Returns the size of the file.
std::uint64_t write_parts(const Background& call, const Path& folder, const std::string& file_name,
                          std::vector<Part> parts) {
  // With the widest elements first, each part is aligned.
  std::ranges::sort(parts, {}, [](const Part& part) {
    return std::pair(-static_cast<int>(size_of(part.dtype())), std::string_view(part.name));
  });
  std::vector<std::pair<std::string, StoredTensor>> listed;
  listed.reserve(parts.size());
  for (const Part& part : parts)
    listed.emplace_back(part.name, StoredTensor{.dtype = part.dtype(), .shape = part.region.shape});
  const Path path = folder / file_name;
  if (!fs::is_directory(path.parent_path()))
    reject("'{}' is not there, so this rank does not share the folder of rank 0", path.parent_path().string());
  FileWriter file(path, file_name);
  file.append(make_header(listed));
  for (const Part& part : parts) {
    const Tensor tensor = call.await(part.local);
    for_each_slab(part.region, part.dtype(), [&](const ShardRegion& slab) {
      call.check_wanted();
      const Tensor dense = mesh::view_of(tensor, part.region, slab).contiguous();
      file.append({static_cast<const char*>(dense.data()), static_cast<std::size_t>(dense.nbytes())});
    });
  }
  return file.finish();
}

void save_state(const Background& call, const Path& folder, const State& state) {
  const Group& group = call.group();
  const bool is_leader = group.rank() == 0;
  std::vector<Part> parts;
  call.run_on_all([&] {
    if (folder.empty()) reject("the folder's name is empty");
    parts = parts_of(state);
  });
  const std::vector<std::string> offers = group.gather_object(offers_of(parts), 0, call.options()).wait();

  Index index;
  std::vector<std::string> orders(offers.size());
  std::optional<Replacement> replacement;
  call.run_on_all([&] {
    if (!is_leader) return;
    index.save = new_save_name();
    IndexBuilder builder;
    for (int rank = 0; rank < group.size(); ++rank)
      orders[rank] = ByteWriter().text(index.save).text(builder.add(rank, offers[rank])).bytes();
    index.tensors = std::move(builder).finish();
    replacement.emplace(folder, index.save);
  });
  const std::string order = group.scatter_object(orders, 0, call.options()).wait();

  std::uint64_t written = 0;
  call.run_on_all([&] {
    ByteReader reader(order);
    index.save = reader.text();
    const std::string_view chosen = reader.text();
    std::vector<Part> own;
    for (std::size_t place = 0; place < parts.size(); ++place) {
      if (chosen.at(place) != 0) own.push_back(parts[place]);
    }
    if (!own.empty()) written = write_parts(call, folder, index.file_of(group.rank()), std::move(own));
  });
  const std::vector<std::uint64_t> sizes = group.gather_object(written, 0, call.options()).wait();

  call.run_on_all([&] {
    if (!replacement) return;
    for (int rank = 0; rank < group.size(); ++rank) {
      if (sizes[rank] > 0) index.file_bytes[rank] = sizes[rank];
    }
    replacement->commit(index);
    replacement.reset();
  });
}

}  // namespace

Work save(const Group& group, const std::string& folder, const State& state, const CallOptions& options) {
  return reporting_shortage([&] {
    const Path path = folder.empty() ? Path() : fs::absolute(folder);  // The program may change its folder meanwhile.
    return start_in_background(group, "checkpoint::save", options, locals_of(state),
                               [=](const Background& call) { save_state(call, path, state); });
  });
}

}  // namespace tutti::checkpoint
