#include "batcher.hpp"

namespace inference {

Batcher::Batcher(const asio::any_io_executor& executor, Runner runner)
    : runner_(std::move(runner)), batches_(executor), has_work_(executor), newest_finished_(executor) {}

void Batcher::add(std::shared_ptr<Request> request) {
  queue_.push_back(std::move(request));
  has_work_.notify();  // `run` resumes after the handlers that are ready, so their requests join this one.
}

void Batcher::stop() {
  is_stopped_ = true;
  has_work_.notify();
}

asio::awaitable<void> Batcher::run() {
  while (!is_stopped_) {
    if (queue_.empty()) {
      co_await has_work_.wait();
      continue;
    }
    Batch batch;
    for (; !queue_.empty() && batch.size() < max_rows; queue_.pop_front()) batch.push_back(std::move(queue_.front()));
    is_newest_running_ = true;
    batches_.spawn(run_numbered(std::move(batch), ++newest_));
    if (is_newest_running_) co_await newest_finished_.wait(Clock::now() + max_delay);
    co_await batches_.join(max_running - 1);
  }
  co_await batches_.join();
}

asio::awaitable<void> Batcher::run_numbered(Batch batch, std::uint64_t number) {
  co_await runner_(std::move(batch));
  if (number != newest_) co_return;
  is_newest_running_ = false;
  newest_finished_.notify();
}

}  // namespace inference
