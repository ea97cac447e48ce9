#include "engine/blame.hpp"

#include <fmt/core.h>

#include "backend/native/agreement.hpp"
#include "base/text.hpp"

namespace tutti::engine {

Error current_error(int rank) {
  try {
    throw;
  } catch (const Error& error) {
    return {static_cast<errc>(error.code().value()), fmt::format("on rank {}: {}", rank, error.message()), {rank}};
  } catch (const std::exception& error) {
    return {errc::exhausted, fmt::format("on rank {}: {}", rank, error.what()), {rank}};
  } catch (...) {
    return {errc::aborted, fmt::format("on rank {}: an exception that is not a std::exception", rank), {rank}};
  }
}

Error timeout_error(const Operation& operation, int rank) {
  native::Laggards laggards;
  if (operation.transfer != nullptr) laggards = native::find_laggards(*operation.transfer);
  std::string cause;
  if (operation.is_waiting_for_input() && (laggards.have_called || laggards.ranks.empty())) {
    laggards.ranks = {rank};
    cause = "its input never became ready";
  } else if (laggards.ranks.empty()) {
    cause = operation.is_unmatched_receive() ? "no rank sent to it" : "every rank made the call, but it did not finish";
  } else {
    cause =
        name_ranks(laggards.ranks) + (laggards.have_called ? " did not finish it" : " never made the matching call");
  }
  const char* lane = is_point_to_point(operation.call.signature.kind) ? "tag" : "key";
  const std::string key = operation.call.key == 0 ? "" : fmt::format(" with {} {}", lane, operation.call.key);
  return {errc::timeout,
          fmt::format("{}{} timed out on rank {} after {:g} s: {}", describe(operation.call.signature), key, rank,
                      seconds_in(operation.timeout.value_or(Duration())), cause),
          laggards.ranks};
}

}  // namespace tutti::engine
