// Back-pressure: the part of `Communicator` that hands out room.
#include "engine/room.hpp"

namespace tutti::runtime {

detail::Handle Communicator::await_room() {
  auto* room = new Room(*this, after(engine_.time().start_of(timeout), timeout));
  if (const std::shared_ptr<Failure> refused = refusal()) {
    engine_.finish(*room, refused);
  } else {
    waiting_for_room_.push_back(*room);
    engine_.add_pending(room->deadline);
    keep_time();
    grant_room();
  }
  return detail::Handle(room);
}

/// Half of the limit is kept back for callers who have let go of their room but not yet made their call.
void Communicator::grant_room() noexcept {
  const std::shared_ptr<Failure> refused = waiting_for_room_.empty() ? nullptr : refusal();
  while (!waiting_for_room_.empty()) {
    if (!refused && std::cmp_greater_equal(counters.pending + promised_room_, engine_.limits().max_pending / 2)) return;
    Room& room = waiting_for_room_.pop_front();
    room.is_granted = !refused;
    if (room.is_granted) ++promised_room_;
    engine_.finish(room, refused);
    engine_.remove_pending();
  }
}

void Communicator::expire_rooms(Instant now) {
  for (auto next = waiting_for_room_.begin(); next != waiting_for_room_.end();) {
    Room& room = *next;
    ++next;
    if (room.deadline > now) {
      engine_.watch_deadline(room.deadline);
      continue;
    }
    room.unlink();
    engine_.finish(room, engine_.make_failure(errc::timeout, "timed out waiting for room in the group"));
    engine_.remove_pending();
  }
}

}  // namespace tutti::runtime
