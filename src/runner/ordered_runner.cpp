#include "runner/ordered_runner.hpp"

#include <condition_variable>

namespace tutti::runtime {

/// `BackendContext::all_gather`. The backend's thread waits in it while the world makes an internal call.
class OrderedRunner::BlockingAllGather : public std::enable_shared_from_this<BlockingAllGather> {
 public:
  BlockingAllGather(GroupSink& group, native::Protocol& protocol) noexcept
      : calls_(group, protocol, InternalTag::sequence), queue_(group.scheduler.queue()) {}

  std::vector<std::string> run(std::string_view bytes) {
    queue_->post([self = shared_from_this(), mine = std::string(bytes)] { self->start(mine); });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return error_ || !gathered_.empty(); });
    if (error_) throw Error(*error_);
    return std::exchange(gathered_, {});
  }

  /// Makes `run` throw, now and later. Needs the scheduler's lock.
  void stop(const Error& why) {
    calls_.cancel_all();
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = why;
    changed_.notify_all();
  }

 private:
  void start(const std::string& mine) {
    if (error_) return;  // It is set only under the scheduler's lock, which is held.
    calls_.all_gather(mine, [this](std::vector<std::string> all) {
      const std::lock_guard lock(mutex_);
      gathered_ = std::move(all);
      changed_.notify_all();
    });
  }

  InternalCalls calls_;
  std::shared_ptr<PostQueue> queue_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> gathered_;
  std::optional<Error> error_;
};

OrderedRunner::OrderedRunner(GroupSink& group, const RunnerServices& services, const BackendInfo& backend)
    : TransferRunner(group, services),
      sequencer_(group, services, InternalTag::sequence, *this),
      all_gather_(std::make_shared<BlockingAllGather>(group, services.protocol)) {
  const transport::Network& network = services.network;
  backend_ = backend.create({.rank = group.members.rank,
                             .size = group.members.size(),
                             .address = group.members.spans_hosts ? network.route(network.rank()).address : "127.0.0.1",
                             .all_gather = std::bind_front(&BlockingAllGather::run, all_gather_)});
  if (!backend_) reject("`create` of the backend '{}' returned null", backend.name);
}

void OrderedRunner::start(Operation& operation) {
  const bool is_paused = !prepare_input(operation);
  start_transfer(operation, sequencer_.enqueue(operation), is_paused);
}

void OrderedRunner::on_matched(Operation& operation) {
  release_transfer(operation);
  sequencer_.on_matched(operation);
}

void OrderedRunner::stop(const Error& why) {
  all_gather_->stop(why);
  sequencer_.stop();
}

}  // namespace tutti::runtime
