#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tasks.hpp"
#include "team.hpp"

namespace inference {

/// How a request ended.
enum class Outcome : std::uint8_t {
  ok,
  failed,       ///< It threw on some rank, with no other request in its scope.
  unavailable,  ///< Ranks were lost or silent in each of its attempts.
  timed_out,
  cancelled,
};

struct Answer {
  Outcome outcome = Outcome::ok;
  std::string text{};  ///< The model's output, or why there is none.
};

/// A request on rank 0. Its client waits for this and not for its batch, so either can end before the other.
class Request {
 public:
  Request(const asio::any_io_executor& executor, const Row& row, Clock::time_point deadline)
      : row_(row), deadline_(deadline), answered_(executor) {}

  [[nodiscard]] const Row& row() const noexcept { return row_; }
  [[nodiscard]] Clock::duration time_left() const { return deadline_ - Clock::now(); }
  [[nodiscard]] bool is_wanted() const { return !answer_ && time_left() > 0s; }

  /// Finishes with the first of an answer, the deadline and the coroutine's cancellation. It does not throw.
  asio::awaitable<Answer> wait() {
    if (!answer_) co_await answered_.wait(deadline_);
    if (!answer_) {
      const bool is_late = time_left() <= 0s;
      answer(is_late ? Outcome::timed_out : Outcome::cancelled, is_late ? "the deadline passed" : "the client hung up");
      if (own_scope) own_scope.abort(answer_->text);
    }
    co_return *answer_;
  }

  /// Only the first answer counts.
  void answer(Outcome outcome, std::string text) {
    if (!answer_) answer_ = Answer{outcome, std::move(text)};
    answered_.notify();
  }

  tutti::Group own_scope;  ///< Set while the request runs alone. A shared scope goes on for the others.
  int failed_attempts = 0;
  tutti::Group failed_in;  ///< The team's group in the last of those.

 private:
  Row row_;
  Clock::time_point deadline_;
  std::optional<Answer> answer_;
  Condition answered_;
};

using Batch = std::vector<std::shared_ptr<Request>>;

}  // namespace inference
