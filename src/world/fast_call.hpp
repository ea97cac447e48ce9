#pragma once

#include "native/short_call.hpp"
#include "world/communicator.hpp"

namespace tutti::runtime {

/// A short call, as its handles see it. It costs about a third of what an `Operation` and its transfer do, since it has
/// nothing for the cases that go wrong: for those it becomes an operation, and passes on the outcome.
class FastCall final : public DescribedCall, public Hook<>, public native::ShortCall, private detail::Waiter {
 public:
  FastCall(const std::shared_ptr<Scheduler>& scheduler, Communicator& owner, Call&& call,
           const CallOptions& options) noexcept
      : DescribedCall(scheduler),
        ShortCall(owner.members, std::move(call)),
        communicator(owner),
        site(options.site.file, options.site.line),
        timeout(options.timeout) {
    borrows_ = input.is_borrowed() || output.is_borrowed();
  }

  Operation& to_operation() override;
  void discard() noexcept override;

  // These are as in an `Operation`.
  Communicator& communicator;
  const CallSite site;
  const Timeout timeout;
  std::int64_t number = unnumbered;
  TimeSource::Tick began = 0;
  // Its deadline is the sum of these two, once it has started.
  Instant started;
  Duration limit{};

 private:
  void notify(const std::shared_ptr<Failure>& failure) noexcept override { publish(failure); }
  void release_resources() noexcept override;
  void abandon() noexcept override;

  detail::Handle operation_;
};

}  // namespace tutti::runtime
