#pragma once

#include <tutti/store.hpp>

#include "support/outcome.hpp"

namespace tutti::test {

/// Makes every call of a `Store`, on two clients of an empty one.
inline void check_every_call(const Store& ours, const Store& theirs) {
  const Async<std::string> late = theirs.get("late");
  const Work first = theirs.barrier("barrier", 2);
  ours.set("log", "one").wait();
  ours.append("log", ", two").wait();
  CHECK(ours.add("count", 5).wait() == 5);
  CHECK(ours.compare_set("leader", "", "ours").wait() == "ours");
  CHECK(theirs.compare_set("leader", "", "theirs").wait() == "ours");
  CHECK(theirs.multi_get({"log", "count"}).wait() == std::vector<std::string>{"one, two", "5"});
  CHECK(theirs.delete_key("log").wait());
  CHECK_FALSE(ours.check("log").wait());
  CHECK_REFUSED(invalid_argument, "whole number", ours.add("leader", 1).wait());
  CHECK_REFUSED(invalid_argument, "whole number", ours.barrier("leader", 1).wait());

  const Store hasty = ours.with_timeout(std::chrono::milliseconds(500));
  const Work lonely = hasty.barrier("lonely", 2);
  CHECK_REFUSED(timeout, "'never'", hasty.wait("never").wait());
  CHECK_REFUSED(timeout, "1 of 2 came", lonely.wait());

  CHECK_FALSE(first.ready());
  when_all(first, ours.barrier("barrier", 2)).wait();
  CHECK(ours.get("barrier").wait() == "2");
  CHECK_FALSE(ours.check("tutti/barrier-probe").wait());
  ours.set("late", "here");
  CHECK(late.wait() == "here");
}

}  // namespace tutti::test
