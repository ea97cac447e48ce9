#include <tutti/detail/completion.hpp>

#include <algorithm>

namespace tutti::detail {
namespace {

class Join final : public Completion {
 public:
  explicit Join(std::vector<Handle> members)
      : Completion(members.front()->engine()),
        members_(std::move(members)),
        watchers_(members_.size(), Watcher(*this)),
        unfinished_(members_.size()) {
    for (const Handle& member : members_) depend_on(*member);
    is_staged_.store(has_staged_member(), std::memory_order_relaxed);
  }

  void watch() noexcept {
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (!members_[i]->subscribe(watchers_[i])) watchers_[i].notify(members_[i]->failure());
    }
  }

 private:
  struct Watcher final : Waiter {
    explicit Watcher(Join& owner) noexcept : join(&owner) {}

    void notify(const std::shared_ptr<engine::Failure>& outcome) noexcept override {
      failure = outcome;
      if (join->unfinished_.fetch_sub(1, std::memory_order_acq_rel) == 1) join->finish();
    }

    Join* join;
    std::shared_ptr<engine::Failure> failure;
  };

  void finish() noexcept {
    const auto failed =
        std::ranges::find_if(watchers_, [](const Watcher& watcher) { return watcher.failure != nullptr; });
    publish(failed == watchers_.end() ? nullptr : std::shared_ptr(failed->failure));
  }

  void abandon() noexcept override { members_.clear(); }

  [[nodiscard]] bool is_still_staged() const noexcept override { return has_staged_member(); }
  [[nodiscard]] bool has_staged_member() const noexcept {
    return std::ranges::any_of(members_, [](const Handle& member) { return member->is_staged(); });
  }

  std::vector<Handle> members_;
  std::vector<Watcher> watchers_;
  std::atomic<std::size_t> unfinished_;
};

}  // namespace

Handle join(std::vector<Handle> members) {
  std::erase_if(members, [](const Handle& member) { return !member; });
  if (members.empty()) return {};
  auto* joined = new Join(std::move(members));
  Handle handle(joined);
  joined->watch();
  return handle;
}

}  // namespace tutti::detail
