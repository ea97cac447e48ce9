// A group's life, event by event.
#include "operation/lifecycle.hpp"

#include <doctest/doctest.h>

#include <array>
#include <functional>

namespace tutti::runtime {
namespace {

using State = Lifecycle::State;

std::shared_ptr<Failure> failure_saying(const char* message) {
  return std::make_shared<Failure>(Error(errc::aborted, message));
}

/// A lifecycle that has come to `state` by the shortest way.
Lifecycle lifecycle_in(State state) {
  Lifecycle life;
  if (state == State::failed || state == State::shrinking || state == State::closing_after_failure)
    life.fail(failure_saying("first"));
  if (state == State::shrinking) life.begin_shrinking();
  if (state >= State::closing) life.begin_closing();
  if (state == State::closed) life.finish_closing();
  REQUIRE(life.state() == state);
  return life;
}

TEST_CASE("each event takes a group from each state to the documented one") {
  const std::array<std::function<void(Lifecycle&)>, 4> events{
      [](Lifecycle& life) { life.fail(failure_saying("later")); }, &Lifecycle::begin_shrinking,
      &Lifecycle::begin_closing, &Lifecycle::finish_closing};
  // A state, and then what follows fail, begin_shrinking, begin_closing and finish_closing.
  using enum State;
  constexpr std::array<std::array<State, 5>, 6> table{{
      {open, failed, open, closing, open},
      {failed, failed, shrinking, closing_after_failure, failed},
      {shrinking, shrinking, shrinking, closing_after_failure, shrinking},
      {closing, closing_after_failure, closing, closing, closed},
      {closing_after_failure, closing_after_failure, closing_after_failure, closing_after_failure, closed},
      {closed, closed, closed, closed, closed},
  }};
  for (const auto& row : table) {
    for (std::size_t event = 0; event < events.size(); ++event) {
      CAPTURE(row[0]);
      CAPTURE(event);
      Lifecycle life = lifecycle_in(row[0]);
      events[event](life);
      CHECK(life.state() == row[event + 1]);
    }
  }
}

TEST_CASE("a group keeps its first failure for good, and gets none once it has closed") {
  Lifecycle life = lifecycle_in(State::shrinking);
  life.fail(failure_saying("second"));
  life.begin_closing();
  life.finish_closing();
  CHECK(life.failure()->error.message() == "first");

  Lifecycle sound = lifecycle_in(State::closed);
  sound.fail(failure_saying("too late"));
  CHECK(sound.failure() == nullptr);
}

TEST_CASE("a group has ended in every state but open, and there once a peer is shrinking it") {
  for (const State state :
       {State::failed, State::shrinking, State::closing, State::closing_after_failure, State::closed}) {
    CHECK(lifecycle_in(state).has_ended());
  }
  Lifecycle life;
  CHECK_FALSE(life.has_ended());
  life.on_peer_shrinking();
  CHECK(life.has_ended());
  CHECK(life.is_open());
}

TEST_CASE("closing throws the oldest failure that nobody has been told of") {
  Lifecycle life;
  CHECK(life.first_unreported() == nullptr);
  std::vector<std::shared_ptr<Failure>> lone(100);
  for (std::shared_ptr<Failure>& failure : lone) life.note_failed_call(failure = failure_saying("a receive"));
  life.fail(failure_saying("the group"));
  life.note_failed_call(life.failure());
  CHECK(life.first_unreported() == lone[0]);
  lone[0]->is_reported = true;
  CHECK(life.first_unreported() == lone[1]);
  // The list has a limit, but never loses the group's own failure.
  for (const std::shared_ptr<Failure>& failure : lone) failure->is_reported = true;
  CHECK(life.first_unreported() == life.failure());
}

}  // namespace
}  // namespace tutti::runtime
