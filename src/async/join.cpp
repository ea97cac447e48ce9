#include "async/join.hpp"

#include <tutti/detail/loop.hpp>

#include <algorithm>
#include <functional>
#include <mutex>

#include "base/shortage.hpp"
#include "base/spin_lock.hpp"
#include "base/trampoline.hpp"

namespace tutti::detail {
namespace {

/// The completion of `when_all`. It waits for one member at a time, last first: when that one is done, the earlier
/// ones usually are.
class Join final : public Completion, public Recycled, private Waiter {
 public:
  /// It has the engine and the loop of `first`.
  Join(const Completion& first, runtime::Handles& members) : Completion(first.engine()), unchecked_(members.size()) {
    if (!engine() && first.loop() != nullptr) loop_ = first.loop()->shared_from_this();
    for (const Handle& member : members) depend_on(*member);
    members_ = std::exchange(members, {});
    is_staged_.store(has_staged_member(), std::memory_order_relaxed);
  }
  Join(const Join&) = delete;
  Join& operator=(const Join&) = delete;
  ~Join() override { release_on_trampoline(std::move(members_)); }

  void watch() noexcept {
    std::unique_lock lock(mutex_);
    while (unchecked_ > 0) {
      if (members_[--unchecked_]->subscribe(*this)) return;
    }
    const auto failed =
        std::ranges::find_if(members_, [](const Handle& member) { return member->failure() != nullptr; });
    const std::shared_ptr<runtime::Failure> failure = failed == members_.end() ? nullptr : (*failed)->failure();
    lock.unlock();
    publish(failure);
  }

 private:
  void notify(const std::shared_ptr<runtime::Failure>& /*failure*/) noexcept override {
    trampoline([this] { watch(); });
  }

  [[nodiscard]] Loop* loop() const noexcept override { return engine() ? Completion::loop() : loop_.get(); }

  Handle order_on_stream(Stream stream) override {
    detach();
    std::unique_lock lock(mutex_);
    std::vector<Handle> ordered(members_.begin(), members_.end());
    lock.unlock();
    for (Handle& member : ordered) member = order_on(member, stream);
    return join(std::move(ordered));
  }

  void abandon() noexcept override {
    std::unique_lock lock(mutex_);
    runtime::Handles released = std::exchange(members_, {});
    unchecked_ = 0;
    lock.unlock();  // Aborting a member notifies this.
    release_on_trampoline(std::move(released));
  }

  [[nodiscard]] bool is_still_staged() const noexcept override { return has_staged_member(); }
  [[nodiscard]] bool has_staged_member() const noexcept {
    return std::ranges::any_of(members_, [](const Handle& member) { return member->is_staged(); });
  }

  std::shared_ptr<Loop> loop_;  // Unless it has an engine.
  SpinLock mutex_;
  runtime::Handles members_;
  std::size_t unchecked_;
};

}  // namespace

Handle join(std::vector<Handle> members) {
  return reporting_shortage([&] {
    runtime::Handles held(std::move_iterator(members.begin()), std::move_iterator(members.end()));
    return runtime::join_from(held);
  });
}

}  // namespace tutti::detail

namespace tutti::runtime {

detail::Handle join_from(Handles& members) {
  using detail::Handle;
  const auto first = std::ranges::find_if(members, [](const Handle& member) { return static_cast<bool>(member); });
  if (first == members.end()) {
    members.clear();
    return {};
  }
  // If only one member is left to wait for, and it has the first one's executor, it can stand for all.
  const auto is_left = [](const Handle& member) { return member && (!member->is_done() || member->failure()); };
  const auto left = std::ranges::find_if(members, is_left);
  Handle& only = left == members.end() ? *first : *left;
  if (only->engine() && only->engine() == (*first)->engine() &&
      (left == members.end() || std::none_of(left + 1, members.end(), is_left))) {
    Handle kept = std::move(only);
    members.clear();
    return kept;
  }
  const Handle model = *first;  // NOLINT(performance-unnecessary-copy-initialization): it may be erased.
  std::erase_if(members, std::not_fn(is_left));
  auto* joined = new detail::Join(*model, members);
  Handle handle(joined);
  joined->watch();
  return handle;
}

}  // namespace tutti::runtime
