#pragma once

#include "native/eager_all_reduce.hpp"
#include "native/endpoint_table.hpp"
#include "native/receiver.hpp"
#include "native/transfer_table.hpp"

namespace tutti::native {

/// Runs the short reductions of a rank that has nothing else under way, in order, past the matcher.
///
/// If the peers are making the same calls, the next frame from each is its input for the oldest call here. Checking
/// that prediction takes no link, match queue or `RecvFrame`. From the first `start` until every call has finished or
/// been taken over, the `Protocol` may only be flushed.
///
/// To leave the fast path, pass every unfinished call to `Protocol::take_over`, in order, then call `hand_back_frames`.
class FastPath {
 public:
  enum class Outcome : std::uint8_t { finished, waiting, mispredicted };

  FastPath(EndpointTable& endpoints, TransferTable& transfers, Receiver& receiver) noexcept
      : endpoints_(endpoints), transfers_(transfers), receiver_(receiver) {}

  /// Whether the fast path may be entered: this rank has no transfer, and no unexpected frame.
  [[nodiscard]] bool is_open() const noexcept {
    return transfers_.is_idle() && !receiver_.matcher().has_unexpected_frames();
  }

  /// Sends the call's input and sets its `transfer`. Returns false, having done nothing, if the call must be matched,
  /// as it must if peers are to be offered its memory. They are never offered memory that `is_borrowed`.
  bool start(EagerAllReduce& call, bool is_borrowed);

  /// Takes in the frames for the oldest call, and reduces if all have come. After `mispredicted`, leave the fast path.
  Outcome try_finish(const EagerAllReduce& call);

  /// Gives the `Receiver` the frames that `try_finish` has taken and not consumed.
  void hand_back_frames();

 private:
  struct Taken {
    Endpoint* sender;
    transport::Frame frame;
  };

  EndpointTable& endpoints_;
  TransferTable& transfers_;
  Receiver& receiver_;
  std::vector<Taken> taken_;  // The first `taken_count_` are for the oldest call, in the order of its group's `peers`.
  std::size_t taken_count_ = 0;
  std::vector<const std::byte*> sources_;
};

}  // namespace tutti::native
