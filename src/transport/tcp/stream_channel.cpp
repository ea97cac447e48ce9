#include "transport/tcp/stream_channel.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/assert.hpp"

namespace tutti::transport::tcp {
namespace {

/// The buffer id of a payload that was received in place, which nobody needs back.
constexpr int received_in_place = std::numeric_limits<int>::max();

/// This many waiting bytes are sent at once, so that the peer can start on them while more are written.
constexpr std::size_t worth_sending_bytes = 64 << 10;

/// One read takes no more than this into the receive buffer, as it may turn out to be the start of a long payload.
/// After such a payload another is likely, so that read takes less still.
constexpr std::size_t max_read_bytes = 32 << 10;
constexpr std::size_t max_read_ahead_bytes = 512;
constexpr std::size_t recv_buffer_bytes = 3 * max_read_bytes;

constexpr std::array<std::byte, 7> padding{};
constexpr std::size_t padded(std::size_t bytes) noexcept { return (bytes + 7) / 8 * 8; }

}  // namespace

StreamChannel::StreamChannel(int peer, StreamIo& io, Buffers& buffers, Traffic& traffic)
    : Channel({.is_remote = true, .delivers_on_flush = false, .max_short_bytes = max_short_bytes}),
      peer_(peer),
      io_(io),
      buffers_(buffers),
      traffic_(traffic),
      send_buffer_(2 * (buffers.bytes_each() + worth_sending_bytes)),
      recv_buffer_(recv_buffer_bytes) {}

Reservation StreamChannel::reserve(std::size_t bytes) noexcept {
  // A long payload that waited here would have to be copied first.
  if (is_backed_up_ && bytes > max_short_bytes) return {};
  const std::size_t needed = sizeof(Prefix) + padded(bytes);
  if (unsent_end_ + needed > send_buffer_.size()) {
    const std::size_t unsent = unsent_end_ - unsent_start_;
    if (unsent > send_buffer_.size() / 4) return {};
    const std::size_t start = unsent_start_ % 8;  // Frames stay aligned.
    std::memmove(send_buffer_.data() + start, send_buffer_.data() + unsent_start_, unsent);
    unsent_start_ = start;
    unsent_end_ = start + unsent;
  }
  std::byte* frame = send_buffer_.data() + unsent_end_;
  return {.header = frame + offsetof(Prefix, header), .payload = frame + sizeof(Prefix)};
}

void StreamChannel::write_prefix(std::size_t bytes) noexcept {
  TUTTI_ASSERT(bytes <= buffers_.bytes_each() && unsent_end_ + sizeof(Prefix) + padded(bytes) <= send_buffer_.size());
  auto* prefix = reinterpret_cast<Prefix*>(send_buffer_.data() + unsent_end_);
  prefix->bytes = static_cast<std::uint32_t>(bytes);
  prefix->number = next_number_++;
  unsent_end_ += sizeof(Prefix);
  add_committed(sizeof(Prefix) + padded(bytes));
  ++traffic_.frames;
  traffic_.bytes += bytes;
  traffic_.tcp_bytes += bytes;
}

void StreamChannel::commit(std::size_t bytes) noexcept {
  write_prefix(bytes);
  std::memset(send_buffer_.data() + unsent_end_ + bytes, 0, padded(bytes) - bytes);
  unsent_end_ += padded(bytes);
  if (unsent_end_ - unsent_start_ >= worth_sending_bytes && !is_backed_up_) io_.write_now(*this);
}

void StreamChannel::commit_from(std::span<const std::byte> payload) noexcept {
  write_prefix(payload.size());
  gathered_ = {payload, std::span(padding).first(padded(payload.size()) - payload.size())};
  io_.write_now(*this);
  if (unsent_start_ == unsent_end_) unsent_start_ = unsent_end_ = departed() % 8;
  for (const std::span<const std::byte> rest : std::exchange(gathered_, {})) {
    unsent_end_ = std::ranges::copy(rest, send_buffer_.data() + unsent_end_).out - send_buffer_.data();
  }
}

void StreamChannel::flush() noexcept {
  if (departed() != committed() && !is_backed_up_) io_.write_soon(*this);
}

std::span<iovec> StreamChannel::outgoing() noexcept {
  std::size_t count = 0;
  if (unsent_start_ != unsent_end_)
    outgoing_[count++] = {send_buffer_.data() + unsent_start_, unsent_end_ - unsent_start_};
  for (const std::span<const std::byte> part : gathered_) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): iovec has no form for memory that is only read.
    if (!part.empty()) outgoing_[count++] = {const_cast<std::byte*>(part.data()), part.size()};
  }
  return std::span(outgoing_).first(count);
}

void StreamChannel::on_sent(std::size_t bytes) noexcept {
  add_departed(bytes);
  TUTTI_ASSERT(departed() <= committed());
  traffic_.writes += bytes > 0 ? 1 : 0;
  const std::size_t buffered = std::min(bytes, unsent_end_ - unsent_start_);
  unsent_start_ += buffered;
  bytes -= buffered;
  for (std::span<const std::byte>& part : gathered_) {
    const std::size_t taken = std::min(bytes, part.size());
    part = part.subspan(taken);
    bytes -= taken;
  }
  is_backed_up_ = departed() != committed();
  if (unsent_start_ == unsent_end_) unsent_start_ = unsent_end_ = departed() % 8;
}

std::span<iovec> StreamChannel::incoming() noexcept {
  if (is_unparsed_ || is_ended_) return {};
  if (released_ == next_index_) {
    const std::size_t start = parsed_ % 8;
    std::memmove(recv_buffer_.data() + start, recv_buffer_.data() + parsed_, filled_ - parsed_);
    filled_ -= parsed_ - start;
    parsed_ = start;
  }
  std::size_t count = 0;
  if (long_.payload != nullptr) incoming_[count++] = {long_.payload + long_.filled, long_.prefix.bytes - long_.filled};
  const std::size_t wanted = count == 0 ? max_read_bytes : max_read_ahead_bytes;
  if (filled_ < recv_buffer_bytes)
    incoming_[count++] = {recv_buffer_.data() + filled_, std::min(wanted, recv_buffer_bytes - filled_)};
  return std::span(incoming_).first(count);
}

void StreamChannel::on_received(std::size_t bytes) noexcept {
  arrived_ += bytes;
  const std::size_t placed = long_.payload == nullptr ? 0 : std::min(bytes, long_.prefix.bytes - long_.filled);
  long_.filled += placed;
  filled_ += bytes - placed;
  TUTTI_ASSERT(filled_ <= recv_buffer_bytes);
  is_unparsed_ = true;
}

/// The next short frame must always fit behind the frames that are unreleased.
bool StreamChannel::is_above_high_water() const noexcept {
  return released_ != next_index_ && parsed_ > recv_buffer_bytes - max_read_bytes;
}

bool StreamChannel::receive(Frame& frame) noexcept {
  is_unparsed_ = is_unparsed_ && parse(frame);
  return is_unparsed_;
}

bool StreamChannel::parse(Frame& frame) noexcept {
  while (true) {
    if (long_.payload != nullptr) {
      if (long_.filled < long_.prefix.bytes) return false;
      finish_long(frame);
      return true;
    }
    const std::size_t skipped = std::min(padding_, filled_ - parsed_);
    padding_ -= skipped;
    parsed_ += skipped;
    if (filled_ - parsed_ < sizeof(Prefix)) return false;
    const auto& prefix = *reinterpret_cast<const Prefix*>(recv_buffer_.data() + parsed_);
    if (prefix.bytes > buffers_.bytes_each() || prefix.number != static_cast<std::uint32_t>(next_index_)) {
      is_ended_ = true;
      return false;
    }
    if (prefix.bytes > max_short_bytes) {
      begin_long(prefix);
      continue;
    }
    if (filled_ - parsed_ < sizeof(Prefix) + padded(prefix.bytes)) return false;
    frame = {.header = prefix.header.data(),
             .bytes = prefix.bytes,
             .payload = recv_buffer_.data() + parsed_ + sizeof(Prefix),
             .buffer_id = no_buffer,
             .index = next_index_++};
    parsed_ += sizeof(Prefix) + padded(prefix.bytes);
    return true;
  }
}

void StreamChannel::begin_long(const Prefix& prefix) noexcept {
  std::byte* place =
      placement_ == nullptr ? nullptr : placement_->destination_of(peer_, prefix.header.data(), prefix.bytes);
  long_ = {.prefix = prefix, .payload = place, .filled = 0, .buffer_id = received_in_place};
  if (place == nullptr) long_.payload = buffers_.data(long_.buffer_id = buffers_.take());
  set_in_place_header(place == nullptr ? nullptr : long_.prefix.header.data());
  parsed_ += sizeof(Prefix);
  long_.filled = std::min<std::size_t>(filled_ - parsed_, long_.prefix.bytes);
  std::memcpy(long_.payload, recv_buffer_.data() + parsed_, long_.filled);
  parsed_ += long_.filled;
  // The receive buffer goes on as if all of the payload had passed through it, so that later frames are aligned.
  if (long_.filled < long_.prefix.bytes) parsed_ = filled_ = parsed_ - long_.filled + (long_.prefix.bytes % 8);
  padding_ = padded(long_.prefix.bytes) - long_.prefix.bytes;
}

void StreamChannel::finish_long(Frame& frame) noexcept {
  set_in_place_header(nullptr);
  frame = {.header = long_.prefix.header.data(),
           .bytes = long_.prefix.bytes,
           .payload = std::exchange(long_.payload, nullptr),
           .buffer_id = long_.buffer_id,
           .index = next_index_++};
}

void StreamChannel::release_buffer(int buffer_id) noexcept {
  if (buffer_id != received_in_place) buffers_.give_back(buffer_id);
}

void StreamChannel::abandon_in_place() noexcept {
  long_.payload = buffers_.data(long_.buffer_id = lost_payload);
  set_in_place_header(nullptr);
}

}  // namespace tutti::transport::tcp
