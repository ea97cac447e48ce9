#pragma once

#include "native/eager_all_reduce.hpp"

namespace tutti::native {

class Protocol;

/// Runs the short reductions of a rank that has nothing else under way, in order, past the matcher.
///
/// If the peers are making the same calls, the next frame from each is its input for the oldest call here. Checking
/// that guess takes no link, lane or parcel. From the first `start` until every call has finished or been enlisted, the
/// exchange may only be flushed.
class FastPath {
 public:
  enum class Outcome : std::uint8_t { finished, waiting, strayed };

  explicit FastPath(Protocol& exchange) noexcept : exchange_(exchange) {}

  /// Whether the exchange has no transfer, and no frame that is waiting for one.
  [[nodiscard]] bool is_open() const noexcept;

  /// Sends the call's input and sets its `transfer`. Returns false, having done nothing, if it must be matched,
  /// as it must if peers are to be offered its memory. They are never offered memory that `is_borrowed`.
  bool start(EagerAllReduce& call, bool is_borrowed);

  /// Takes in the frames for the oldest call, and reduces if all have come. After `strayed`, it must be left.
  Outcome try_finish(const EagerAllReduce& call);

  /// To leave: enlist every unfinished call in order, as `Protocol::start` would, and then hand back the frames.
  void enlist(const EagerAllReduce& call, const Request& request);
  void hand_back_frames();

 private:
  struct Taken {
    Endpoint* sender;
    transport::Frame frame;
  };

  Protocol& exchange_;
  std::vector<Taken> taken_;  // The first `heard_` are for the oldest call, one from each peer in turn.
  std::size_t heard_ = 0;
  std::vector<const std::byte*> sources_;
};

}  // namespace tutti::native
