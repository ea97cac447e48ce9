// Frames over TCP. The input is a script for two channels and the stream between them, which may reset that or put junk
// in it.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <string>
#include <utility>

#include "fuzz/fuzz.hpp"
#include "transport/tcp/stream_channel.hpp"

namespace tutti::test {
namespace {

using transport::Frame;
using transport::header_bytes;
using transport::tcp::StreamChannel;

constexpr std::size_t max_payload_bytes = 40 << 10;

/// The header and payload of a frame, unlike those of its neighbours.
std::string_view contents_of(std::uint64_t index, std::size_t payload_bytes) {
  static const std::string noise = [] {
    std::string bytes(header_bytes + max_payload_bytes + 256, '\0');
    for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = static_cast<char>(at * at / 7);
    return bytes;
  }();
  return std::string_view(noise).substr(index % 256, header_bytes + payload_bytes);
}

class Script final : transport::tcp::StreamIo, transport::RecvPlacement {
 public:
  explicit Script(Input input) : input_(input) {
    receiver_.set_placement(*this);
    reconnect();
  }

  void run() {
    while (!input_.is_spent()) {
      switch (input_.byte() % 8) {
        case 0: send(size()); break;
        case 1: write(size()); break;
        case 2: read(size()); break;
        case 3: receive(); break;
        case 4: release(); break;
        case 5: abandon(); break;
        case 6: reconnect(); break;
        default: insert_junk();
      }
    }
    for (bool has_moved = true; has_moved;) {
      has_moved = receive();
      release();
      write(SIZE_MAX);
      has_moved |= read(SIZE_MAX);
    }
    require(has_junk_ || (received_ == sizes_.size() && !receiver_.has_ended()), "every frame arrives");
  }

 private:
  std::size_t size() {
    const std::size_t low = input_.byte();
    return std::min(max_payload_bytes, low + 256 * input_.byte());
  }

  void send(std::size_t bytes) {
    const transport::Reservation room = sender_.reserve(bytes);
    if (room.header == nullptr) return;
    const std::span contents = std::as_bytes(std::span(contents_of(sizes_.size(), bytes)));
    sizes_.push_back(bytes);
    std::memcpy(room.header, contents.data(), header_bytes);
    if (bytes > StreamChannel::max_short_bytes && input_.byte() % 2 == 0) {
      return sender_.commit_from(contents.subspan(header_bytes));
    }
    std::memcpy(room.payload, contents.data() + header_bytes, bytes);
    sender_.commit(bytes);
  }

  void write(std::size_t most) {
    std::size_t sent = 0;
    for (const iovec& piece : sender_.outgoing()) {
      const std::size_t bytes = std::min(piece.iov_len, most - sent);
      stream_.append(static_cast<const char*>(piece.iov_base), bytes);
      sent += bytes;
    }
    sender_.on_sent(sent);
  }

  void reconnect() {
    stream_.clear();
    sender_.on_connected();
    receiver_.on_connected();
  }

  void insert_junk() {
    stream_ += input_.take(input_.byte());
    has_junk_ = true;
  }

  bool read(std::size_t most) {
    std::size_t taken = 0;
    for (const iovec& piece : receiver_.incoming()) {
      taken += stream_.copy(static_cast<char*>(piece.iov_base), std::min(piece.iov_len, most - taken), taken);
    }
    stream_.erase(0, taken);
    if (taken > 0) receiver_.on_received(taken);
    return taken > 0;
  }

  bool receive() {
    Frame frame{};
    if (!receiver_.receive(frame)) return false;
    require(frame.index == received_++ && frame.bytes <= max_payload_bytes, "frames are in order and within the limit");
    require(reinterpret_cast<std::uintptr_t>(frame.payload) % 8 == 0, "a payload is aligned");
    const std::string header(reinterpret_cast<const char*>(frame.header), header_bytes);
    require(has_junk_ || (frame.bytes == sizes_.at(frame.index) && header == contents_of(frame.index, 0)),
            "a header arrives as it was sent");
    held_.push_back(frame);
    return true;
  }

  /// Payloads are checked only now, since they must last this long.
  void release() {
    for (const Frame& frame : std::exchange(held_, {})) {
      const std::string payload(reinterpret_cast<const char*>(frame.payload), frame.bytes);
      const bool was_abandoned = destinations_.contains(frame.index) && destinations_[frame.index].empty();
      const bool was_interrupted = frame.buffer_id == transport::interrupted_payload;
      require(!was_interrupted || frame.bytes > transport::tcp::Journal::max_kept_payload_bytes,
              "short payloads are repeated");
      require(has_junk_ || was_abandoned || was_interrupted ||
                  payload == contents_of(frame.index, frame.bytes).substr(header_bytes),
              "a payload arrives as it was sent");
      if (frame.buffer_id != transport::no_buffer) receiver_.release_buffer(frame.buffer_id);
    }
    receiver_.release(received_);
  }

  void abandon() {
    if (receiver_.in_place_header() == nullptr) return;
    receiver_.abandon_in_place();
    destinations_[received_] = std::vector<std::byte>();  // So that a later write there is caught.
  }

  void write_now(StreamChannel& /*channel*/) noexcept override { write(size()); }
  void write_soon(StreamChannel& /*channel*/) noexcept override {}

  std::byte* destination_of(int /*peer*/, const std::byte* /*header*/, std::size_t bytes) noexcept override {
    return input_.byte() % 2 == 0 ? (destinations_[received_] = std::vector<std::byte>(bytes)).data() : nullptr;
  }

  Input input_;
  transport::tcp::Buffers buffers_{max_payload_bytes};
  transport::Traffic traffic_;
  StreamChannel sender_{1, *this, buffers_, traffic_};
  StreamChannel receiver_{0, *this, buffers_, traffic_};
  std::string stream_;
  bool has_junk_ = false;
  std::vector<std::size_t> sizes_;
  std::size_t received_ = 0;
  std::deque<Frame> held_;
  std::map<std::uint64_t, std::vector<std::byte>> destinations_;
};

}  // namespace

void fuzz(std::string_view bytes) { Script(Input(bytes)).run(); }

}  // namespace tutti::test
