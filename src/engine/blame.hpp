#pragma once

#include "engine/testimony.hpp"

/// Errors that say which rank is at fault.
namespace tutti::runtime {

/// The exception that is being handled, as the fault of this rank, which is `rank`.
Error current_error(int rank);

/// What the members have answered about one call, by rank. It may be empty, if nobody was asked.
using Answers = std::vector<std::optional<Answer>>;

/// Whom a call is waiting for, and why.
struct Holdup {
  std::vector<int> ranks;
  std::string cause;
};
Holdup find_holdup(const Operation& operation, const Membership& group, const Answers& answers);

/// As in "barrier with key 3 at main.cpp:12".
std::string name_of(const Operation& operation);

Error timeout_error(const Operation& operation, const Membership& group, const Answers& answers);

/// Every side of a mismatch that two ranks have `found`, with the places of their calls.
Error mismatch_error(const Operation& operation, const Membership& group, const Answers& answers,
                     const Error& found);

}  // namespace tutti::runtime
