#include "world/permits.hpp"

#include "base/trampoline.hpp"

namespace tutti::runtime {

Permits::Permit::Permit(std::shared_ptr<Permits> permits, Instant until)
    : Task(permits->group_.scheduler.shared_from_this()), deadline(until), permits_(std::move(permits)) {}

Permits::Permit::~Permit() {
  if (!is_granted || engine()->is_inherited()) return;
  trampoline([alive = engine(), permits = permits_] {
    const Scheduler::Lock lock(permits->group_.scheduler, Scheduler::keep_fast_calls);
    --permits->granted_;
    permits->grant();
  });
}

detail::Handle Permits::acquire(const std::shared_ptr<void>& owner) {
  Scheduler& scheduler = group_.scheduler;
  auto* permit = new Permit({owner, this}, after(scheduler.time().start_of(group_.timeout), group_.timeout));
  waiting_.push_back(*permit);
  scheduler.add_pending(*permit, permit->deadline);
  if (group_.lifecycle.is_open()) group_.keep_time();
  grant();
  return detail::Handle(permit);
}

detail::Handle Permits::try_acquire(const std::shared_ptr<void>& owner) {
  if (has_waiters() || !group_.lifecycle.is_open() || !has_room()) return {};
  auto* permit = new Permit({owner, this}, never);
  permit->is_granted = true;
  ++granted_;
  group_.scheduler.finish(*permit, nullptr);
  return detail::Handle(permit);
}

/// Half of the limit is kept back for callers who have dropped their permit but not yet made their call.
bool Permits::has_room() const noexcept { return std::cmp_less(group_.counters.pending + granted_, max_pending_ / 2); }

void Permits::grant() noexcept {
  const std::shared_ptr<Failure> refusal = waiting_.empty() ? nullptr : group_.refusal();
  while (!waiting_.empty()) {
    if (!refusal && !has_room()) return;
    Permit& permit = waiting_.pop_front();
    permit.is_granted = !refusal;
    if (permit.is_granted) ++granted_;
    group_.scheduler.finish(permit, refusal);
  }
}

void Permits::expire(Instant now) {
  Scheduler& scheduler = group_.scheduler;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Permit& permit = *next;
    ++next;
    if (permit.deadline > now) {
      scheduler.watch_deadline(permit.deadline);
      continue;
    }
    permit.unlink();
    scheduler.finish(permit, group_.make_failure(errc::timeout, "timed out waiting for room in the group"));
  }
}

}  // namespace tutti::runtime
