#include <tutti/codec.hpp>

#include "base/raise.hpp"

namespace tutti {

void ObjectWriter::write_bytes(std::span<const std::byte> bytes) {
  if (std::ssize(bytes) > max_bytes_ - std::ssize(bytes_)) {
    raise(errc::exhausted, "an object of at least {} bytes is past max_object_bytes={}", bytes_.size() + bytes.size(),
          max_bytes_);
  }
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
}

std::span<const std::byte> ObjectReader::read_bytes(std::uint64_t count, std::size_t bytes_each) {
  if (bytes_each != 0 && count > rest_.size() / bytes_each) {
    raise(errc::mismatch, "the object that arrived is too short for its type: did its sender use another?");
  }
  const std::span<const std::byte> taken = rest_.first(count * bytes_each);
  rest_ = rest_.subspan(taken.size());
  return taken;
}

void ObjectReader::expect_end() const {
  if (rest_.empty()) return;
  raise(errc::mismatch, "the object that arrived is {} bytes too long for its type: did its sender use another?",
        rest_.size());
}

}  // namespace tutti
