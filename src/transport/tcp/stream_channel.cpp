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

}  // namespace

StreamChannel::StreamChannel(int peer, StreamIo& io, Buffers& buffers, Traffic& traffic)
    : Channel(
          {.is_remote = true, .delivers_on_flush = false, .max_short_bytes = max_short_bytes, .is_signalled = true}),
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

Prefix& StreamChannel::write_prefix(std::size_t bytes) noexcept {
  TUTTI_ASSERT(bytes <= buffers_.bytes_each() && unsent_end_ + sizeof(Prefix) + padded(bytes) <= send_buffer_.size());
  auto* prefix = reinterpret_cast<Prefix*>(send_buffer_.data() + unsent_end_);
  prefix->bytes = bytes & Prefix::max_bytes;
  prefix->number = next_number_++;
  prefix->acknowledged = static_cast<std::uint32_t>(arrived_ / 8);
  unsent_end_ += sizeof(Prefix);
  add_committed(sizeof(Prefix) + padded(bytes));
  ++traffic_.frames;
  traffic_.bytes += bytes;
  traffic_.tcp_bytes += bytes;
  return *prefix;
}

void StreamChannel::commit(std::size_t bytes) noexcept {
  const Prefix& prefix = write_prefix(bytes);
  std::memset(send_buffer_.data() + unsent_end_ + bytes, 0, padded(bytes) - bytes);
  journal_.add(prefix);
  unsent_end_ += padded(bytes);
  if (unsent_end_ - unsent_start_ >= worth_sending_bytes && !is_backed_up_) io_.write_now(*this);
}

void StreamChannel::commit_from(std::span<const std::byte> payload) noexcept {
  static_assert(max_short_bytes >= Journal::max_kept_payload_bytes);
  journal_.add(write_prefix(payload.size()));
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

void StreamChannel::on_connected() {
  replay_ = journal_.replay(departed());
  replayed_ = 0;
  resumption_missing_ = sizeof resumption_;
  is_connected_ = true;
}

std::span<iovec> StreamChannel::outgoing() noexcept {
  std::size_t count = 0;
  if (!replay_.empty()) outgoing_[count++] = {&replay_[replayed_], replay_.size() - replayed_};
  if (unsent_start_ != unsent_end_)
    outgoing_[count++] = {send_buffer_.data() + unsent_start_, unsent_end_ - unsent_start_};
  for (const std::span<const std::byte> part : gathered_) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): iovec has no form for memory that is only read.
    if (!part.empty()) outgoing_[count++] = {const_cast<std::byte*>(part.data()), part.size()};
  }
  return std::span(outgoing_).first(count);
}

void StreamChannel::on_sent(std::size_t bytes) noexcept {
  if (!replay_.empty()) [[unlikely]] {
    const std::size_t repeated = std::min(bytes, replay_.size() - replayed_);
    bytes -= repeated;
    replayed_ += repeated;
    if (replayed_ == replay_.size()) replay_ = std::vector<std::byte>();
  }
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
  if (resumption_missing_ > 0 || repeated_ > 0) [[unlikely]] {
    const std::span rest =
        resumption_missing_ > 0
            ? std::as_writable_bytes(std::span(&resumption_, 1)).last(resumption_missing_)
            : std::span(buffers_.data(lost_payload), std::min<std::size_t>(repeated_, buffers_.bytes_each()));
    incoming_[0] = {rest.data(), rest.size()};
    return std::span(incoming_).first(1);
  }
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

void StreamChannel::on_resumption() noexcept {
  is_ended_ = resumption_.from > arrived_;
  repeated_ = is_ended_ ? 0 : arrived_ - resumption_.from;
  if (resumption_.until <= arrived_) return;
  if (frame_start_ >= interrupted_.until) interrupted_.from = arrived_;
  interrupted_.until = resumption_.until;
}

void StreamChannel::on_received(std::size_t bytes) noexcept {
  if (resumption_missing_ > 0) [[unlikely]] {
    resumption_missing_ -= bytes;
    if (resumption_missing_ == 0) on_resumption();
    return;
  }
  if (repeated_ > 0) [[unlikely]] {
    repeated_ -= bytes;
    return;
  }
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
    if (prefix.bytes > buffers_.bytes_each() || prefix.number != static_cast<std::uint8_t>(next_index_)) {
      is_ended_ = true;
      return false;
    }
    if (prefix.bytes > max_short_bytes) {
      begin_long(prefix);
      continue;
    }
    if (filled_ - parsed_ < prefix.frame_bytes()) return false;
    frame = {.header = prefix.header.data(),
             .bytes = prefix.bytes,
             .payload = recv_buffer_.data() + parsed_ + sizeof(Prefix),
             .buffer_id = no_buffer,
             .index = next_index_++};
    parsed_ += prefix.frame_bytes();
    finish(prefix, frame);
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
  finish(long_.prefix, frame);
}

/// Takes the acknowledgement of a frame that is whole, and marks the frame if part of its payload was lost in a reset.
void StreamChannel::finish(const Prefix& prefix, Frame& frame) noexcept {
  acknowledged_ += 8 * std::uint64_t{prefix.acknowledged - static_cast<std::uint32_t>(acknowledged_ / 8)};
  journal_.forget_before(std::min(acknowledged_, departed()));
  const std::uint64_t payload_start = frame_start_ + sizeof prefix;
  frame_start_ += prefix.frame_bytes();
  if (payload_start >= interrupted_.until) [[likely]] {
    return;
  }
  if (payload_start + prefix.bytes <= interrupted_.from || prefix.bytes <= Journal::max_kept_payload_bytes) return;
  if (frame.buffer_id != no_buffer) release_buffer(frame.buffer_id);
  frame.payload = buffers_.data(frame.buffer_id = interrupted_payload);
}

void StreamChannel::release_buffer(int buffer_id) noexcept {
  if (buffer_id != received_in_place) buffers_.give_back(buffer_id);
}

void StreamChannel::abandon_in_place() noexcept {
  long_.payload = buffers_.data(long_.buffer_id = lost_payload);
  set_in_place_header(nullptr);
}

}  // namespace tutti::transport::tcp
