#include "gloo/ranks.hpp"

#include <doctest/doctest.h>

namespace tutti::gloo_test {

/// Serves one all-gather, which is all that the backend needs.
class Ranks::StandInAllGather {
 public:
  explicit StandInAllGather(int size) : pieces_(size), stalled_(size), failed_(size) {}

  std::vector<std::string> exchange(int rank, std::string_view piece) {
    std::unique_lock lock(mutex_);
    pieces_[rank] = piece;
    ++arrived_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return failed_[rank] || (arrived_ == pieces_.size() && !stalled_[rank]); });
    if (failed_[rank]) throw Error(errc::aborted, "the group has failed");
    return pieces_;
  }

  void await_all() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return arrived_ == pieces_.size(); });
  }

  void stall(int rank) {
    const std::lock_guard lock(mutex_);
    stalled_[rank] = true;
  }

  void fail(int rank) {
    const std::lock_guard lock(mutex_);
    failed_[rank] = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> pieces_;
  std::size_t arrived_ = 0;
  std::vector<bool> stalled_;
  std::vector<bool> failed_;
};

Ranks::Ranks(int size, const BackendInfo* shared) : all_gather_(std::make_unique<StandInAllGather>(size)) {
  for (int rank = 0; rank < size; ++rank) {
    const auto exchange = [this, rank](std::string_view piece) { return all_gather_->exchange(rank, piece); };
    const BackendInfo info = shared != nullptr ? *shared : gloo_backend::info();
    backends_.push_back(info.create({.rank = rank, .size = size, .address = "127.0.0.1", .all_gather = exchange}));
  }
}

Ranks::~Ranks() = default;

std::future<Outcome> Ranks::launch(int rank, const Collective& call) {
  const auto promise = std::make_shared<std::promise<Outcome>>();
  std::future<Outcome> future = promise->get_future();
  backends_[rank]->launch(call, [promise](Outcome outcome) { promise->set_value(std::move(outcome)); });
  return future;
}

void Ranks::run(const std::vector<Collective>& calls) {
  std::vector<std::future<Outcome>> launches(calls.size());
  for (int rank = 0; rank < std::ssize(calls); ++rank) launches[rank] = launch(rank, calls[rank]);
  std::string errors;
  for (std::future<Outcome>& launched : launches) {
    if (const Outcome error = launched.get()) errors += error->what();
  }
  REQUIRE_MESSAGE(errors.empty(), errors);
}

void Ranks::run_or_abort(const Collective& call, std::span<Outcome> outcomes) {
  struct {
    std::span<Outcome> outcomes;
    std::mutex mutex{};
    std::condition_variable changed{};
    std::size_t ended = 0;
    bool has_failed = false;
  } state{.outcomes = outcomes};
  for (int rank = 0; rank < std::ssize(backends_); ++rank) {
    backends_[rank]->launch(call, [&state, rank](Outcome outcome) {
      const std::lock_guard lock(state.mutex);
      ++state.ended;
      // A lost peer is not the cause, and the ordered runner too waits for that.
      state.has_failed |= outcome && outcome->code() != errc::peer_lost;
      state.outcomes[rank] = std::move(outcome);
      state.changed.notify_one();
    });
  }
  std::unique_lock lock(state.mutex);
  state.changed.wait(lock, [&] { return state.has_failed || state.ended == backends_.size(); });
  lock.unlock();
  for (int rank = 0; rank < std::ssize(backends_); ++rank) abort(rank);
  lock.lock();
  state.changed.wait(lock, [&] { return state.ended == backends_.size(); });
}

void Ranks::stall(int rank) { all_gather_->stall(rank); }

void Ranks::await_addresses() { all_gather_->await_all(); }

void Ranks::abort(int rank) {
  all_gather_->fail(rank);
  backends_[rank]->abort();
}

}  // namespace tutti::gloo_test
