#pragma once

#include <functional>
#include <list>

#include "request.hpp"

namespace inference {

/// Decides when requests run, and with which others. It never waits for a batch to fill: the requests that arrive
/// while one batch runs make up the next. It makes no collective call.
class Batcher {
 public:
  static constexpr std::size_t max_rows = 64;
  /// Batches pile up only while a rank is silent. At this many, requests stay in the queue.
  static constexpr std::size_t max_running = 2048;
  /// The longest that a slow batch delays the next.
  static constexpr auto max_delay = 2ms;

  using Runner = std::function<asio::awaitable<void>(Batch)>;

  Batcher(const asio::any_io_executor& executor, Runner runner);

  /// Queues `request` until it is put in a batch or removed.
  void add(std::shared_ptr<Request> request);
  void remove(const std::shared_ptr<Request>& request) { queue_.remove(request); }
  [[nodiscard]] std::size_t queued() const noexcept { return queue_.size(); }

  /// Starts a batch of this one request at once.
  void start_alone(std::shared_ptr<Request> request) { batches_.spawn(runner_({std::move(request)})); }

  /// Starts batches. It finishes after `stop`, once none is running.
  asio::awaitable<void> run();
  void stop();

 private:
  asio::awaitable<void> run_numbered(Batch batch, std::uint64_t number);

  Runner runner_;
  std::list<std::shared_ptr<Request>> queue_;
  Tasks batches_;
  Condition has_work_;
  Condition newest_finished_;
  std::uint64_t newest_ = 0;
  bool is_newest_running_ = false;
  bool is_stopped_ = false;
};

}  // namespace inference
