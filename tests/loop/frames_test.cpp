// Frames that no rank should send. They are written straight to a channel, since no call can make them.
#include "group/access.hpp"
#include "support/outcome.hpp"
#include "support/pair.hpp"

namespace tutti::test {
namespace {

using native::FrameType;

/// Sends rank 0 a frame of `group`'s for its first transfer, after `change` has edited the header.
void send_bad_frame(const Group& group, FrameType type, std::size_t bytes,
                    const std::function<void(native::Header&)>& change) {
  const detail::GroupCore& core = Access::core_of(group);
  const runtime::Scheduler::Lock lock(*core.scheduler);
  transport::Channel& channel = core.world.network()->channel(0);
  const transport::Reservation reservation = channel.reserve(bytes);
  native::Header header{};
  header.address(type, native::MatchSpace::collective, 0, core.members().context, 0);
  change(header);
  std::memcpy(reservation.header, &header, sizeof header);
  std::memset(reservation.payload, 0, bytes);
  channel.commit(bytes);
  channel.flush();
  core.world.network()->flush();
}

struct BadFrame {
  const char* complaint;
  FrameType type;
  std::size_t bytes;
  std::function<void(native::Header&)> change = [](native::Header&) {};
};

TEST_CASE("a frame that makes no sense fails its group on every rank, names its sender, and harms no other") {
  const std::vector<BadFrame> bad_frames{
      {"its type is unknown", static_cast<FrameType>(9), 0},
      {"its note is too long", FrameType::rts, 0, [](native::Header& header) { header.extension_bytes = 8; }},
      {"it should have no data", FrameType::rts, 8},
      {"a call that is not under way", FrameType::data, 8, [](native::Header& header) { header.transfer = 1000; }},
      {"belongs to an unknown stream", FrameType::data, 8, [](native::Header& header) { header.key = 1 << 30; }},
      {"acknowledges an unknown stream", FrameType::ack, 0, [](native::Header& header) { header.key = 5; }},
      {"a call that is no send", FrameType::cts, 0}};
  for (const char* transport : {"auto", "tcp"}) {
    for (const BadFrame& bad_frame : bad_frames) {
      CAPTURE(transport);
      const Pair pair({.transport = transport});
      const auto [group, peer] = pair.new_group();
      when_all(pair.world.barrier(), pair.peer.barrier()).wait();
      const Work waiting = group.barrier();
      CHECK(group.counters().pending == 1);  // Asking makes the call a transfer, which frames can be addressed to.
      send_bad_frame(peer, bad_frame.type, bad_frame.bytes, bad_frame.change);
      CHECK_SAYS(outcome_of([&] { waiting.wait(); }), "mismatch {1}", "makes no sense", bad_frame.complaint);
      peer.ended().wait();
      CHECK_SAYS(outcome_of(peer.error()), "mismatch {1}", bad_frame.complaint);
      CHECK_FALSE(code_of(when_all(pair.world.barrier(), pair.peer.barrier())));
    }
  }
}

TEST_CASE("such a frame fails a group that is made only later") {
  const Pair pair;
  const Group peer = pair.peer.new_group({0, 1}).wait();
  send_bad_frame(peer, static_cast<FrameType>(9), 0, [](native::Header&) {});
  when_all(pair.world.barrier(), pair.peer.barrier()).wait();
  CHECK_SAYS(outcome_of(pair.world.new_group({0, 1}).wait().error()), "mismatch {1}", "makes no sense");
}

TEST_CASE("a chunk too many fails the group of the call that it came for") {
  const Pair pair({.transport = "auto"});
  const Work waiting = pair.world.barrier();
  const Work other = pair.peer.barrier();
  send_bad_frame(pair.peer, FrameType::data, 8, [](native::Header&) {});
  CHECK_SAYS(outcome_of([&] { when_all(waiting, pair.world.barrier()).wait(); }), "mismatch {1}");
}

}  // namespace
}  // namespace tutti::test
