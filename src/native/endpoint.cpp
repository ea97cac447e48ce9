#include "native/endpoint.hpp"

#include <algorithm>

#include "kernels/copy.hpp"

namespace tutti::native {

Endpoint::Endpoint(int world_rank, transport::Channel& channel, const transport::TransportParams& params,
                   EndpointPools& pools)
    : is_behind(!channel.capabilities().is_signalled),
      channel_(channel),
      capabilities_(channel.capabilities()),
      pools_(pools),
      world_rank_(world_rank),
      window_chunks_(capabilities_.is_remote ? static_cast<int>(params.tcp_window_bytes / params.chunk_bytes)
                                             : params.window_chunks),
      credit_limit_(static_cast<int>(params.eager_bytes / credit_bytes)) {}

void Endpoint::send(const Header& header, std::span<const std::byte> extension, Sender& sender) {
  if (std::byte* payload = reserve(extension.size())) {
    std::ranges::copy(extension, payload);
    commit(header, extension.size());
    return;
  }
  BackloggedFrame& frame = pools_.backlogged.take();
  frame.header = header;
  frame.extension.bytes = extension.size();
  std::ranges::copy(extension, frame.extension.data.begin());
  frame.peer = this;
  frame.sender = &sender;
  backlog_.push_back(frame);
  sender.unsent.push_back(frame);
  activate();
}

void Endpoint::commit_in_parts(std::size_t bytes, const Header& header, std::span<const std::byte> data) noexcept {
  *reserved_header_ = header;
  count_sent(bytes);
  while (!data.empty()) {
    const std::size_t part = std::min(data.size(), previewed_part_bytes);
    kernels::copy(data.data(), reserved_payload_ + bytes - data.size(), part, kernels::Locality::local);
    data = data.subspan(part);
    if (!data.empty()) channel_.show_part(bytes, bytes - data.size());
  }
  channel_.commit(bytes);
}

Sender* Endpoint::send_backlogged() noexcept {
  if (backlog_.empty()) return nullptr;
  BackloggedFrame& frame = backlog_.front();
  std::byte* payload = reserve_in_channel(frame.extension.bytes);
  if (payload == nullptr) return nullptr;
  std::copy_n(frame.extension.data.begin(), frame.extension.bytes, payload);
  commit(frame.header, frame.extension.bytes);
  Sender* sender = frame.sender;
  remove_from_backlog(frame);
  return sender;
}

bool Endpoint::has_backlog(const Sender& sender) const noexcept {
  // NOLINTNEXTLINE(readability-use-anyofallof): a `List` is no std range.
  for (const BackloggedFrame& frame : sender.unsent) {
    if (frame.peer == this) return true;
  }
  return false;
}

void Endpoint::remove_from_backlog(BackloggedFrame& frame) noexcept {
  frame.Hook<>::unlink();
  frame.Hook<OfSender>::unlink();
  pools_.backlogged.give_back(frame);
}

RecvFrame& Endpoint::retain(const transport::Frame& frame) {
  RecvFrame& retained = pools_.received.take();
  retained.header = header_of(frame);
  retained.payload = {frame.payload, frame.bytes};
  retained.source = this;
  retained.index = frame.index;
  retained.buffer_id = frame.buffer_id;
  if (frame.buffer_id == transport::no_buffer) in_channel_.push_back(retained);
  count_received(frame);
  request_flush();
  return retained;
}

std::byte* Endpoint::reserve_over(RecvFrame& frame) noexcept {
  if (frame.buffer_id == transport::no_buffer) return reserved_payload_;
  if (std::byte* payload = channel_.reserve_over(frame.buffer_id, frame.payload.size())) {
    frame.buffer_id = transport::no_buffer;
    reserved_payload_ = payload;
  }
  return reserved_payload_;
}

void Endpoint::release(RecvFrame& frame) noexcept {
  give_back(frame.header.type(), frame.payload.size(), frame.buffer_id);
  frame.Hook<>::unlink();
  frame.Hook<InChannel>::unlink();
  if (!frame.spill.empty()) frame.spill = std::vector<std::byte>();
  pools_.received.give_back(frame);
  request_flush();
}

/// Gives the channel back its memory up to the oldest retained frame, and copies frames out while it is too full.
[[gnu::noinline]] void Endpoint::release_around_retained() {
  while (!in_channel_.empty()) {
    RecvFrame& frame = in_channel_.front();
    if (frame.index != released_) channel_.release(released_ = frame.index);
    if (!channel_.is_above_high_water()) return;
    frame.spill.assign(frame.payload.begin(), frame.payload.end());
    frame.payload = frame.spill;
    in_channel_.pop_front();
  }
}

void Endpoint::flush() {
  if (!in_channel_.empty()) release_around_retained();
  if (in_channel_.empty() && received_ != released_) channel_.release(released_ = received_);
  channel_.flush();
}

}  // namespace tutti::native
