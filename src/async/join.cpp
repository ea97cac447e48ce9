#include "async/join.hpp"

#include <algorithm>
#include <mutex>

#include "base/shortage.hpp"
#include "base/trampoline.hpp"

namespace tutti::detail {
namespace {

/// It waits for one member at a time, last first: when that one is done, the earlier ones usually are.
class Join final : public Completion, private Waiter {
 public:
  Join(std::shared_ptr<runtime::Engine> engine, std::vector<Handle>& members)
      : Completion(std::move(engine)), unchecked_(members.size()) {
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

  Handle follow(Stream stream) override {
    detach();
    std::unique_lock lock(mutex_);
    std::vector<Handle> followers = members_;
    lock.unlock();
    for (Handle& member : followers) member = order_on(member, stream);
    return join(std::move(followers));
  }

  void abandon() noexcept override {
    std::unique_lock lock(mutex_);
    std::vector<Handle> released = std::exchange(members_, {});
    unchecked_ = 0;
    lock.unlock();  // Aborting a member notifies this.
    release_on_trampoline(std::move(released));
  }

  [[nodiscard]] bool is_still_staged() const noexcept override { return has_staged_member(); }
  [[nodiscard]] bool has_staged_member() const noexcept {
    return std::ranges::any_of(members_, [](const Handle& member) { return member->is_staged(); });
  }

  std::mutex mutex_;
  std::vector<Handle> members_;
  std::size_t unchecked_;
};

}  // namespace

Handle join(std::vector<Handle> members) {
  return reporting_shortage([&] { return runtime::join_from(members); });
}

}  // namespace tutti::detail

namespace tutti::runtime {

detail::Handle join_from(std::vector<detail::Handle>& members) {
  using detail::Handle;
  std::erase_if(members, [](const Handle& member) { return !member; });
  if (members.empty()) return {};
  std::shared_ptr<Engine> engine = members.front()->engine();
  std::erase_if(members, [](const Handle& member) { return member->is_done() && !member->failure(); });
  auto* joined = new detail::Join(std::move(engine), members);
  Handle handle(joined);
  joined->watch();
  return handle;
}

}  // namespace tutti::runtime
