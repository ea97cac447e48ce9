#include <tutti/codec.hpp>

#include "base/raise.hpp"
#include "group/object_pieces.hpp"

namespace tutti {
namespace {

/// Up to this size, a buffer grows as a vector does.
constexpr std::size_t least_piece_bytes = std::size_t{64} << 10;
/// A piece has at most this much room beyond the write that starts it.
constexpr std::size_t most_spare_bytes = std::size_t{16} << 20;

}  // namespace

void ObjectWriter::write_bytes(std::span<const std::byte> bytes) {
  const std::size_t total = full_bytes_ + bytes_.size() + bytes.size();
  if (std::cmp_greater(total, max_bytes_)) {
    raise(errc::exhausted, "an object of at least {} bytes is past max_object_bytes={}", total, max_bytes_);
  }
  try {
    const bool fits = bytes.size() <= bytes_.capacity() - bytes_.size();
    if (keeps_pieces_ && !fits && total > least_piece_bytes) start_piece(bytes.size());
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  } catch (const std::bad_alloc&) {
    raise(errc::exhausted, "there is no memory for an object of at least {} bytes", total);
  }
}

void ObjectWriter::start_piece(std::size_t bytes) {
  const std::size_t written = full_bytes_ + bytes_.size();
  std::vector<std::byte> piece;
  piece.reserve(bytes + std::clamp(written, least_piece_bytes, most_spare_bytes));
  detail::advise_huge_pages(piece.data(), piece.capacity());
  if (!bytes_.empty()) full_pieces_.push_back(std::move(bytes_));
  bytes_ = std::move(piece);
  full_bytes_ = written;
}

std::vector<std::byte> ObjectWriter::take() {
  for (const std::vector<std::byte>& piece : full_pieces_ | std::views::reverse) {
    bytes_.insert(bytes_.begin(), piece.begin(), piece.end());
  }
  full_pieces_.clear();
  full_bytes_ = 0;
  return std::move(bytes_);
}

ObjectWriter detail::ObjectPieces::new_writer(std::int64_t max_bytes) noexcept {
  ObjectWriter out(max_bytes);
  out.keeps_pieces_ = true;
  return out;
}

std::vector<Tensor> detail::ObjectPieces::take(ObjectWriter out) {
  const auto tensor_of = [](std::vector<std::byte> piece) {
    const auto owner = std::make_shared<std::vector<std::byte>>(std::move(piece));
    return Tensor::adopt(owner, owner->data(), {owner->size()}, DType::u8);
  };
  std::vector<Tensor> pieces;
  pieces.reserve(out.full_pieces_.size() + 1);
  for (std::vector<std::byte>& piece : out.full_pieces_) pieces.push_back(tensor_of(std::move(piece)));
  pieces.push_back(tensor_of(std::move(out.bytes_)));
  return pieces;
}

std::span<const std::byte> ObjectReader::read_bytes(std::uint64_t count, std::size_t bytes_each) {
  if (bytes_each != 0 && count > rest_.size() / bytes_each) {
    raise(errc::mismatch, "the object that arrived is too short for its type: did its sender use another?");
  }
  const std::span<const std::byte> taken = rest_.first(count * bytes_each);
  rest_ = rest_.subspan(taken.size());
  return taken;
}

void detail::reject_object(std::string_view fault) {
  raise(errc::mismatch, "the object that arrived has {}: did its sender use another type?", fault);
}

void ObjectReader::expect_end() const {
  if (rest_.empty()) return;
  raise(errc::mismatch, "the object that arrived is {} bytes too long for its type: did its sender use another?",
        rest_.size());
}

}  // namespace tutti
