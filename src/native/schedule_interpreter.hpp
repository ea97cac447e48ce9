#pragma once

#include "native/copy_batch.hpp"
#include "native/transfer.hpp"

namespace tutti::native {

/// Runs the steps of schedules, a chunk at a time, straight from and into the channels' memory.
class ScheduleInterpreter {
 public:
  /// Why `run` stopped. With neither set, the transfer is finished or waits for a frame.
  struct Stop {
    bool is_out_of_budget = false;
    Endpoint* full = nullptr;  ///< A channel without room.
  };

  explicit ScheduleInterpreter(std::size_t chunk_bytes);

  /// Sends what first chunks it can as open frames, before any peer has been heard from.
  void send_eagerly(Transfer& transfer);

  /// Works until it cannot, or until `budget` bytes have moved, which it subtracts. Throws if the transfer fails.
  Stop run(Transfer& transfer, std::int64_t& budget);

  /// Whether `transfer` can finish only if `link` carries more, in either direction.
  static bool needs(const Transfer& transfer, const PeerState& link) noexcept;

  /// Where in the output the next chunk of a stream belongs, if it may be put there before its step runs. Or null.
  static std::byte* landing_for(const PeerState& link, std::size_t stream, std::size_t bytes) noexcept;

 private:
  struct Chunk;

  static Chunk chunk_of(Transfer& transfer, std::size_t index, std::int64_t number) noexcept;
  static bool has_input(const Chunk& chunk) noexcept;
  bool find_room(Chunk& chunk, Endpoint*& full);
  const std::byte* read(const Chunk& chunk, const algorithms::Place& source);
  const std::byte* copy(const Chunk& chunk);
  const std::byte* reduce(const Chunk& chunk);
  void execute(const Chunk& chunk);
  static bool deliver(const Chunk& chunk, const std::byte* result);
  static void revoke(const Chunk& chunk);
  bool postpone(const Chunk& chunk, std::size_t index);
  void settle(Transfer& transfer);

  Bundle bundle_;  // A transfer that fails may leave copies in it.
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> sinks_;
  std::vector<std::pair<transport::shm::AdaptiveCopier*, std::byte*>> one_way_sinks_;
  // A chunk each, for memory that is strided or must be multiplied first.
  std::vector<std::byte> packed_;
  std::vector<std::byte> multiplied_;
  std::vector<std::byte> unpacked_;
};

}  // namespace tutti::native
