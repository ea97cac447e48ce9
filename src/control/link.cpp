#include "control/link.hpp"

#include <algorithm>
#include <utility>

#include "base/assert.hpp"
#include "base/bytes.hpp"

namespace tutti::control {
namespace {

/// A frame is its kind, the length of its text, and that text.
constexpr std::size_t prefix_bytes = 1 + sizeof(std::uint64_t);

}  // namespace

void Link::add(Kind kind, std::string_view text) {
  TUTTI_ASSERT(text.size() <= max_message_bytes);
  const std::size_t needed = kept_.size() + prefix_bytes + text.size();
  try {
    kept_.reserve(needed + spare_bytes);
  } catch (const std::bad_alloc&) {
    if (needed > kept_.capacity()) throw;
  }
  kept_.append(ByteWriter().value(kind).value<std::uint64_t>(text.size()).bytes()).append(text);
}

void Link::add_heartbeat(Duration wanted_interval) {
  const auto milliseconds = std::chrono::ceil<std::chrono::duration<std::uint32_t, std::milli>>(wanted_interval);
  add(Kind::heartbeat, ByteWriter().value(received_).value(milliseconds.count()).bytes());
  acknowledged_ = received_;
}

Duration Link::on_heartbeat(std::string_view text) {
  ByteReader reader(text);
  const std::uint64_t done = std::clamp(reader.value<std::uint64_t>(), forgotten_, forgotten_ + sent_) - forgotten_;
  kept_.erase(0, done);
  sent_ -= done;
  forgotten_ += done;
  return std::chrono::milliseconds(reader.value<std::uint32_t>());
}

void Link::on_connected() noexcept {
  sent_ = 0;
  start_unsent_ = sizeof forgotten_;
  start_missing_ = sizeof position_;
}

std::span<iovec> Link::outgoing() noexcept {
  std::size_t count = 0;
  if (start_unsent_ > 0) outgoing_[count++] = {reinterpret_cast<char*>(&forgotten_ + 1) - start_unsent_, start_unsent_};
  if (unsent_bytes() > 0) outgoing_[count++] = {&kept_[sent_], unsent_bytes()};
  return std::span(outgoing_).first(count);
}

void Link::on_sent(std::size_t bytes) noexcept {
  const std::size_t of_start = std::min(bytes, start_unsent_);
  start_unsent_ -= of_start;
  sent_ += bytes - of_start;
}

void Link::on_received(std::string_view bytes) {
  const std::size_t of_start = bytes.copy(reinterpret_cast<char*>(&position_ + 1) - start_missing_, start_missing_);
  start_missing_ -= of_start;
  bytes.remove_prefix(of_start);
  if (bytes.empty()) return;
  if (position_ > received_) raise(errc::mismatch, "its messages go on after a gap");
  const std::size_t repeated = std::min<std::uint64_t>(received_ - position_, bytes.size());
  unread_.erase(0, std::exchange(parsed_, 0)).append(bytes.substr(repeated));
  position_ += bytes.size();
  received_ += bytes.size() - repeated;
}

std::optional<Link::Frame> Link::next_frame() {
  const std::string_view rest = std::string_view(unread_).substr(parsed_);
  if (rest.size() < prefix_bytes) return std::nullopt;
  ByteReader reader(rest);
  const auto kind = reader.value<Kind>();
  const auto bytes = reader.value<std::uint64_t>();
  if (kind > Kind::disconnect || bytes > max_message_bytes) raise(errc::mismatch, "a message makes no sense");
  if (bytes > rest.size() - prefix_bytes) return std::nullopt;
  const Frame frame{.kind = kind, .text = rest.substr(prefix_bytes, bytes)};
  parsed_ += prefix_bytes + bytes;
  return frame;
}

}  // namespace tutti::control
