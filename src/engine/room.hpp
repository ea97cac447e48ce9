#pragma once

#include "base/trampoline.hpp"
#include "engine/communicator.hpp"

namespace tutti::runtime {

/// A wait for room in a group. Once granted, it holds a place until it is destroyed, so that the callers who are
/// woken together cannot overfill the group.
class Room final : public Task, public Hook<> {
 public:
  Room(Communicator& group, Instant until)
      : Task(group.engine().shared_from_this()), deadline(until), group_(group.shared_from_this()) {}
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;

  ~Room() override {
    if (!is_granted || engine()->is_inherited()) return;
    trampoline([world = engine(), group = group_] {
      const Engine::Lock lock(*world);
      --group->promised_room_;
      group->grant_room();
    });
  }

  Instant deadline;
  bool is_granted = false;

 private:
  std::shared_ptr<Communicator> group_;
};

}  // namespace tutti::runtime
