#include "checkpoint/index.hpp"

#include <nlohmann/json.hpp>

#include "base/raise.hpp"
#include "mesh/shards.hpp"
#include "net/handshake.hpp"
#include "tensor/geometry.hpp"

namespace tutti::checkpoint {
namespace {

using nlohmann::json;

constexpr const char* format_name = "tutti-checkpoint";
constexpr int format_version = 1;
constexpr std::string_view save_prefix = "save-";

json json_of(const Shape& shape) { return std::vector(shape.begin(), shape.end()); }
Shape shape_in(const json& sizes) { return sizes.get<std::vector<std::int64_t>>(); }

/// It is of the values and not of their text, so that the file can be laid out anew.
std::string checksum_of_body(const json& body) { return fmt::format("{:016x}", checksum_of("", 0, body.dump())); }

bool lies_within(const ShardRegion& region, const Shape& whole) noexcept {
  if (region.offset.size() != whole.size() || region.shape.size() != whole.size()) return false;
  for (std::size_t dim = 0; dim < whole.size(); ++dim) {
    if (region.offset[dim] < 0 || region.shape[dim] < 1 || region.shape[dim] > whole[dim] - region.offset[dim])
      return false;
  }
  return true;
}

Index::Entry entry_in(const json& stored, const Index& index) {
  const std::optional<DType> dtype = parse_dtype(stored.at("dtype").get<std::string>());
  if (!dtype) reject("it has an unknown dtype");
  Index::Entry entry{.dtype = *dtype, .shape = shape_in(stored.at("shape"))};
  std::int64_t missing = checked_numel(entry.shape, entry.dtype);
  for (const json& item : stored.at("shards")) {
    const Index::Shard& shard = entry.shards.emplace_back(
        Index::Shard{.rank = item.at("rank").get<int>(),
                     .region = {.offset = shape_in(item.at("offset")), .shape = shape_in(item.at("shape"))}});
    if (!lies_within(shard.region, entry.shape) || !index.file_bytes.contains(shard.rank) || missing < 0)
      reject("a shard is out of place");
    missing -= mesh::volume_of(shard.region);
  }
  if (missing != 0) reject("the shards of a tensor do not cover it");
  return entry;
}

Index index_in(json body) {
  const json checksum = body.at("checksum");
  body.erase("checksum");
  if (checksum != checksum_of_body(body)) reject("it does not match its checksum");
  Index index;
  index.save = body.at("save").get<std::string>();
  if (!is_save_name(index.save)) reject("it names no save");
  for (const json& file : body.at("files"))
    index.file_bytes[file.at("rank").get<int>()] = file.at("bytes").get<std::uint64_t>();
  for (const auto& [name, stored] : body.at("tensors").get_ref<const json::object_t&>())
    index.tensors.emplace(name, entry_in(stored, index));
  return index;
}

}  // namespace

Index Index::parse(const std::string& text, const Path& path) {
  json version;
  try {
    json body = json::parse(text);
    if (body.at("format") != format_name) reject("it is not the index of a checkpoint");
    version = body.at("version");
    if (version == format_version) return index_in(std::move(body));
  } catch (const json::exception& error) {
    raise_damaged(path, error.what());
  } catch (const Error& error) {
    raise_damaged(path, error.message());
  }
  raise(errc::unsupported, "'{}' is of version {}, and this Tutti reads only {}", path.string(), version.dump(),
        format_version);
}

std::string Index::text() const {
  json body{{"format", format_name},
            {"version", format_version},
            {"save", save},
            {"files", json::array()},
            {"tensors", json::object()}};
  for (const auto& [rank, bytes] : file_bytes) body["files"].push_back({{"rank", rank}, {"bytes", bytes}});
  for (const auto& [name, entry] : tensors) {
    json shards = json::array();
    for (const auto& [rank, region] : entry.shards) {
      shards.push_back({{"rank", rank}, {"offset", json_of(region.offset)}, {"shape", json_of(region.shape)}});
    }
    body["tensors"][name] = {
        {"dtype", name_of(entry.dtype)}, {"shape", json_of(entry.shape)}, {"shards", std::move(shards)}};
  }
  body["checksum"] = checksum_of_body(body);
  return body.dump() + '\n';
}

std::string Index::file_of(int rank) const { return fmt::format("{}/rank-{}.safetensors", save, rank); }

bool is_storable_name(const std::string& name) {
  const json text(name);
  const auto dump = [&](json::error_handler_t on_bad_bytes) { return text.dump(-1, ' ', false, on_bad_bytes); };
  return name != "__metadata__" && dump(json::error_handler_t::ignore) == dump(json::error_handler_t::replace);
}

std::string new_save_name() { return fmt::format("{}{:016x}", save_prefix, net::random_bits()); }

bool is_save_name(std::string_view name) noexcept {
  return name.size() == save_prefix.size() + 16 && name.starts_with(save_prefix) &&
         name.find_first_not_of("0123456789abcdef", save_prefix.size()) == std::string_view::npos;
}

}  // namespace tutti::checkpoint
