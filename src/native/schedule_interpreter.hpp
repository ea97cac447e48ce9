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
    Endpoint* full = nullptr;  ///< The endpoint whose channel had no room.
  };

  ScheduleInterpreter(transport::Network& network, std::size_t chunk_bytes);

  /// Sends what first chunks it can in eager frames, before any peer has been heard from.
  void send_eagerly(Transfer& transfer);
  /// In place of `send_eagerly`, for a transfer whose first chunks have all gone by the fast path.
  static void count_as_sent(Transfer& transfer);

  /// Runs chunks of `transfer` until none can run, or until `budget` bytes have moved, which it subtracts. Throws if
  /// the transfer fails.
  Stop run(Transfer& transfer, std::int64_t& budget);

  /// Whether `transfer` can finish only if `link` carries more, in either direction.
  static bool needs(const Transfer& transfer, const PeerState& link) noexcept;

  /// Where in the output the next chunk of a flow belongs, or null if it may not go there before its step runs.
  static std::byte* destination_of(const PeerState& link, std::size_t flow, std::size_t bytes) noexcept;

 private:
  struct Chunk;

  static Chunk chunk_of(Transfer& transfer, std::size_t index, std::int64_t number) noexcept;
  static bool may_go_eagerly(const Chunk& chunk) noexcept;
  static bool has_input(const Chunk& chunk) noexcept;
  void find_loan(Chunk& chunk) const;
  void add_output_sink(Chunk& chunk, const algorithms::Operand& sink);
  bool reserve_sinks(Chunk& chunk, Endpoint*& full);
  const std::byte* read(const Chunk& chunk, const algorithms::Operand& source);
  const std::byte* copy(const Chunk& chunk);
  void reuse_source_buffer(const Chunk& chunk) noexcept;
  const std::byte* reduce(const Chunk& chunk);
  void execute(const Chunk& chunk);
  static void deliver(const Chunk& chunk, const std::byte* result);
  static bool has_used_live_memory(const Chunk& chunk) noexcept;
  static void finish_chunk(const Chunk& chunk);
  bool defer_copy(const Chunk& chunk, std::size_t index);
  void flush_copies(Transfer& transfer);

  transport::Network& network_;
  CopyBatch batch_;  // A transfer that fails may leave copies in it.
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> sinks_;
  std::vector<std::pair<transport::shm::AdaptiveCopier*, std::byte*>> adaptive_sinks_;
  // A chunk each, for memory that is strided or must be multiplied first.
  std::vector<std::byte> packed_;
  std::vector<std::byte> multiplied_;
  std::vector<std::byte> unpacked_;
};

}  // namespace tutti::native
