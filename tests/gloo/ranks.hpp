#pragma once

#include <tutti/backend.hpp>

#include <future>
#include <span>

#include "backend/gloo/gloo.hpp"

namespace tutti::gloo_test {

using Outcome = std::optional<Error>;

/// Every rank of a group in this process, with a stand-in for the ordered runner's `all_gather`.
class Ranks {
 public:
  /// Makes the backends. Each has its own device, as in a process of its own, unless all are made from `shared`.
  explicit Ranks(int size, const BackendInfo* shared = nullptr);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  /// Starts `call`, which must outlive its end, on one rank.
  std::future<Outcome> launch(int rank, const Collective& call);

  /// Runs one call per rank, and requires that all succeed.
  void run(const std::vector<Collective>& calls);

  /// Runs `call` on every rank, and aborts them all at the first error. It allocates nothing itself.
  void run_or_abort(const Collective& call, std::span<Outcome> outcomes);

  /// Keeps `rank` from returning from the stand-in until it is aborted: it has listened, and never connects.
  void stall(int rank);

  /// Blocks until every rank has reached the stand-in.
  void await_addresses();

  /// Does what the ordered runner does on one rank when the group fails.
  void abort(int rank);

  void destroy(int rank) { backends_[rank].reset(); }

 private:
  class StandInAllGather;

  std::unique_ptr<StandInAllGather> all_gather_;
  std::vector<std::unique_ptr<Backend>> backends_;
};

}  // namespace tutti::gloo_test
