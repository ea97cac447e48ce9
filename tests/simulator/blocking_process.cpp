#include "simulator/blocking_process.hpp"

#include "group/access.hpp"
#include "simulator/doorbells.hpp"

namespace tutti::simulator {

BlockingProcess::BlockingProcess(Cluster& cluster, int rank, std::function<void(const Group&)> program)
    : cluster_(cluster), rank_(rank), loop_(std::make_shared<LoopStandIn>(cluster, rank)) {
  cluster.hooks(rank).wake = cluster.hooks(rank).signal = [this] { wake_if_ready(); };
  Group world = open_world(cluster, rank, loop_, *this);
  scheduler_ = Access::core_of(world).scheduler;
  world_ = &Access::core_of(world).world;
  thread_ = std::jthread([this, body = std::move(program), group = std::move(world)]() mutable {
    program_may_run_.acquire();
    cluster_.timeline.guard([&] { body(std::exchange(group, {})); });
    has_returned_ = true;
    simulator_may_run_.release();
  });
  wake_if_ready();
}

BlockingProcess::~BlockingProcess() {
  cluster_.kill(rank_);
  tear_down();
  cluster_.hooks(rank_).wake = cluster_.hooks(rank_).signal = [] {};
}

void BlockingProcess::sleep(std::span<pollfd> descriptors, Instant until) noexcept {
  descriptors_ = descriptors;
  until_ = until;
  if (until != never) cluster_.signal_at(rank_, until);
  simulator_may_run_.release();
  program_may_run_.acquire();
  descriptors_ = {};
  until_ = never;
}

void BlockingProcess::sleep_until(Instant until) {
  sleep({}, until);
  if (cluster_.is_killed(rank_)) throw Error(errc::aborted, "the process is gone");
}

bool BlockingProcess::is_sleep_over() const {
  const auto is_readable = [this](const pollfd& watched) {
    return cluster_.is_world_descriptor(rank_, watched.fd) ? cluster_.is_readable(rank_) : is_rung(watched.fd);
  };
  return !has_returned_ && (now() >= until_ || std::ranges::any_of(descriptors_, is_readable));
}

void BlockingProcess::wake_if_ready() {
  if (is_woken_ || cluster_.is_frozen(rank_) || (has_returned_ && !has_world())) return;
  if (!cluster_.is_killed(rank_) && !is_sleep_over() && !loop_->has_ready_handler()) return;
  is_woken_ = true;
  cluster_.timeline.in(cluster_.random.up_to(cluster_.hardware.wake_delay), [this] { run_if_ready(); });
}

void BlockingProcess::run_if_ready() {
  is_woken_ = false;
  if (cluster_.is_killed(rank_)) return tear_down();
  if (cluster_.is_frozen(rank_)) return;
  is_sleep_over() && (!loop_->has_ready_handler() || cluster_.random.one_in(2)) ? resume()
                                                                                : loop_->run_ready_handlers();
  wake_if_ready();
}

void BlockingProcess::resume() {
  program_may_run_.release();
  simulator_may_run_.acquire();
}

/// Every call of the program then fails, so that it comes to its end.
void BlockingProcess::tear_down() {
  do {
    if (const std::shared_ptr<runtime::Scheduler> scheduler = scheduler_.lock()) {
      const runtime::Scheduler::Lock lock(*scheduler);
      world_->abort_everything(Error(errc::aborted, "the process is gone"));
    }
    if (!has_returned_) resume();
  } while (!has_returned_);
  loop_->drop_handlers();
}

}  // namespace tutti::simulator
