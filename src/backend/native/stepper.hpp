#pragma once

#include "backend/native/transfer.hpp"

namespace tutti::native {

/// Runs the steps of schedules, a chunk at a time, straight from and into the channels' memory.
class Stepper {
 public:
  /// Why `run` stopped. With neither set, the transfer is finished or waits for a frame.
  struct Stop {
    bool is_out_of_budget = false;
    Peer* full = nullptr;  ///< A channel without room.
  };

  explicit Stepper(const transport::Geometry& geometry);

  /// The largest tensor that `group` reduces or broadcasts in one round.
  [[nodiscard]] std::size_t one_round_bytes(const Membership& group) const noexcept;

  /// Gives `transfer` its schedule.
  void plan(Transfer& transfer, bool is_mapped) const;

  /// Sends what first chunks it can as open frames, before any peer has been heard from.
  void send_eagerly(Transfer& transfer);

  /// Works until it cannot, or until `budget` bytes have moved, which it subtracts. Throws if the transfer fails.
  Stop run(Transfer& transfer, std::int64_t& budget);

  /// Whether `transfer` can finish only if `link` carries more, in either direction.
  static bool needs(const Transfer& transfer, const Link& link) noexcept;

 private:
  struct Chunk;

  static Chunk next_chunk(Transfer& transfer, std::size_t index) noexcept;
  static bool has_input(const Chunk& chunk) noexcept;
  bool find_room(const Chunk& chunk, Peer*& full);
  const std::byte* read(const Chunk& chunk, const algorithms::Place& source);
  void copy(const Chunk& chunk);
  void reduce(const Chunk& chunk);
  void conclude(const Chunk& chunk) const;

  transport::Geometry geometry_;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> sinks_;
  // A chunk each, for memory that is strided or must be multiplied first.
  std::vector<std::byte> packed_;
  std::vector<std::byte> multiplied_;
  std::vector<std::byte> unpacked_;
};

}  // namespace tutti::native
