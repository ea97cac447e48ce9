#include "transport/tcp/stream_channel.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/assert.hpp"

namespace tutti::transport::tcp {
namespace {

/// The loan of a payload that was received in place, which nobody needs back.
constexpr int landed = std::numeric_limits<int>::max();

/// With this much waiting, the peer can start on it while more is written.
constexpr std::size_t worth_sending_bytes = 64 << 10;

/// One read takes no more than this into the inbox, as it may turn out to be the start of a long payload. After
/// such a payload another is likely, so that read takes less still.
constexpr std::size_t max_read_bytes = 32 << 10;
constexpr std::size_t max_read_ahead_bytes = 512;
constexpr std::size_t inbox_bytes = 3 * max_read_bytes;

constexpr std::array<std::byte, 7> padding{};
constexpr std::size_t padded(std::size_t bytes) noexcept { return (bytes + 7) / 8 * 8; }

}  // namespace

StreamChannel::StreamChannel(int peer, Wire& wire, Buffers& buffers, Traffic& traffic)
    : peer_(peer),
      wire_(wire),
      buffers_(buffers),
      traffic_(traffic),
      outbox_(2 * (buffers.bytes_each() + worth_sending_bytes)),
      inbox_(inbox_bytes) {}

Room StreamChannel::reserve(std::size_t bytes) noexcept {
  // A long payload that waited here would have to be copied first.
  if (is_backed_up_ && bytes > max_short_bytes) return {};
  const std::size_t needed = sizeof(Prefix) + padded(bytes);
  if (unsent_end_ + needed > outbox_.size()) {
    const std::size_t unsent = unsent_end_ - unsent_start_;
    if (unsent > outbox_.size() / 4) return {};
    const std::size_t start = unsent_start_ % 8;  // Frames stay aligned.
    std::memmove(outbox_.data() + start, outbox_.data() + unsent_start_, unsent);
    unsent_start_ = start;
    unsent_end_ = start + unsent;
  }
  std::byte* frame = outbox_.data() + unsent_end_;
  return {.header = frame + offsetof(Prefix, header), .payload = frame + sizeof(Prefix)};
}

void StreamChannel::seal(std::size_t bytes) noexcept {
  TUTTI_ASSERT(bytes <= buffers_.bytes_each() && unsent_end_ + sizeof(Prefix) + padded(bytes) <= outbox_.size());
  auto* prefix = reinterpret_cast<Prefix*>(outbox_.data() + unsent_end_);
  prefix->bytes = static_cast<std::uint32_t>(bytes);
  prefix->number = next_number_++;
  unsent_end_ += sizeof(Prefix);
  committed_ += sizeof(Prefix) + padded(bytes);
  ++traffic_.frames;
  traffic_.bytes += bytes;
  traffic_.tcp_bytes += bytes;
}

void StreamChannel::commit(std::size_t bytes) noexcept {
  seal(bytes);
  std::memset(outbox_.data() + unsent_end_ + bytes, 0, padded(bytes) - bytes);
  unsent_end_ += padded(bytes);
  if (unsent_end_ - unsent_start_ >= worth_sending_bytes && !is_backed_up_) wire_.write_now(*this);
}

void StreamChannel::commit_from(std::span<const std::byte> payload) noexcept {
  seal(payload.size());
  lent_ = {payload, std::span(padding).first(padded(payload.size()) - payload.size())};
  wire_.write_now(*this);
  if (unsent_start_ == unsent_end_) unsent_start_ = unsent_end_ = departed_ % 8;
  for (const std::span<const std::byte> rest : std::exchange(lent_, {})) {
    unsent_end_ = std::ranges::copy(rest, outbox_.data() + unsent_end_).out - outbox_.data();
  }
}

void StreamChannel::flush() noexcept {
  if (departed_ != committed_ && !is_backed_up_) wire_.write_soon(*this);
}

std::span<iovec> StreamChannel::outgoing() noexcept {
  std::size_t count = 0;
  if (unsent_start_ != unsent_end_) outgoing_[count++] = {outbox_.data() + unsent_start_, unsent_end_ - unsent_start_};
  for (const std::span<const std::byte> part : lent_) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): iovec has no form for memory that is only read.
    if (!part.empty()) outgoing_[count++] = {const_cast<std::byte*>(part.data()), part.size()};
  }
  return std::span(outgoing_).first(count);
}

void StreamChannel::on_sent(std::size_t bytes) noexcept {
  departed_ += bytes;
  TUTTI_ASSERT(departed_ <= committed_);
  traffic_.writes += bytes > 0 ? 1 : 0;
  const std::size_t buffered = std::min(bytes, unsent_end_ - unsent_start_);
  unsent_start_ += buffered;
  bytes -= buffered;
  for (std::span<const std::byte>& part : lent_) {
    const std::size_t taken = std::min(bytes, part.size());
    part = part.subspan(taken);
    bytes -= taken;
  }
  is_backed_up_ = departed_ != committed_;
  if (unsent_start_ == unsent_end_) unsent_start_ = unsent_end_ = departed_ % 8;
}

std::span<iovec> StreamChannel::incoming() noexcept {
  if (is_unparsed_ || is_ended_) return {};
  if (released_ == next_index_) {
    const std::size_t start = parsed_ % 8;
    std::memmove(inbox_.data() + start, inbox_.data() + parsed_, filled_ - parsed_);
    filled_ -= parsed_ - start;
    parsed_ = start;
  }
  std::size_t count = 0;
  if (long_.payload != nullptr) incoming_[count++] = {long_.payload + long_.filled, long_.prefix.bytes - long_.filled};
  const std::size_t wanted = count == 0 ? max_read_bytes : max_read_ahead_bytes;
  if (filled_ < inbox_bytes) incoming_[count++] = {inbox_.data() + filled_, std::min(wanted, inbox_bytes - filled_)};
  return std::span(incoming_).first(count);
}

void StreamChannel::on_received(std::size_t bytes) noexcept {
  arrived_ += bytes;
  const std::size_t placed = long_.payload == nullptr ? 0 : std::min(bytes, long_.prefix.bytes - long_.filled);
  long_.filled += placed;
  filled_ += bytes - placed;
  TUTTI_ASSERT(filled_ <= inbox_bytes);
  is_unparsed_ = true;
}

/// Whatever is held, the next short frame must fit behind it.
bool StreamChannel::is_crowded() const noexcept {
  return released_ != next_index_ && parsed_ > inbox_bytes - max_read_bytes;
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
    const auto& prefix = *reinterpret_cast<const Prefix*>(inbox_.data() + parsed_);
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
             .payload = inbox_.data() + parsed_ + sizeof(Prefix),
             .loan = no_loan,
             .index = next_index_++};
    parsed_ += sizeof(Prefix) + padded(prefix.bytes);
    return true;
  }
}

void StreamChannel::begin_long(const Prefix& prefix) noexcept {
  std::byte* place = lander_ == nullptr ? nullptr : lander_->landing_for(peer_, prefix.header.data(), prefix.bytes);
  long_ = {.prefix = prefix, .payload = place, .filled = 0, .loan = landed};
  if (place == nullptr) long_.payload = buffers_.data(long_.loan = buffers_.take());
  parsed_ += sizeof(Prefix);
  long_.filled = std::min<std::size_t>(filled_ - parsed_, long_.prefix.bytes);
  std::memcpy(long_.payload, inbox_.data() + parsed_, long_.filled);
  parsed_ += long_.filled;
  // The inbox goes on as if all of the payload had passed through it, so that later frames are aligned.
  if (long_.filled < long_.prefix.bytes) parsed_ = filled_ = parsed_ - long_.filled + (long_.prefix.bytes % 8);
  padding_ = padded(long_.prefix.bytes) - long_.prefix.bytes;
}

void StreamChannel::finish_long(Frame& frame) noexcept {
  frame = {.header = long_.prefix.header.data(),
           .bytes = long_.prefix.bytes,
           .payload = std::exchange(long_.payload, nullptr),
           .loan = long_.loan,
           .index = next_index_++};
}

void StreamChannel::repay(int loan) noexcept {
  if (loan != landed) buffers_.give_back(loan);
}

const std::byte* StreamChannel::landing_header() const noexcept {
  return long_.payload != nullptr && long_.loan == landed ? long_.prefix.header.data() : nullptr;
}

void StreamChannel::abandon_landing() noexcept { long_.payload = buffers_.data(long_.loan = lost_payload); }

}  // namespace tutti::transport::tcp
