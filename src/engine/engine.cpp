#include "engine/engine.hpp"

#include "base/thread.hpp"
#include "engine/communicator.hpp"

namespace tutti::engine {
namespace {

/// A round is about a microsecond of looking at channels, or one yield if ranks outnumber cores. A waiter gives the
/// loop back after the first number of quiet rounds, and the engine sleeps after the second.
constexpr int rounds_before_suspending = 16;
constexpr int rounds_before_sleeping = 48;
/// Spinning for a slow link gains nothing, and takes the core from a caller that computes meanwhile.
constexpr int rounds_before_sleeping_mid_frame = 8;
constexpr int channel_polls_per_round = 64;
/// A look at other hosts is a system call, and their answers take ten times as long to come.
constexpr int socket_polls_per_round = 4;

/// Enough turns to empty the channels of what came before a notice, without waiting for unrelated traffic to end.
constexpr int turns_before_mail = 4;

/// Looking for overdue calls visits every pending one, so it is not done more often than this.
constexpr Duration deadline_resolution = std::chrono::milliseconds(1);

}  // namespace

/// The control thread reads the engine until the network has gone.
Engine::~Engine() {
  std::unique_lock lock(mutex_);
  inbox_.reset();
  lock.unlock();
  exchange_.reset();
  network_.reset();
}

void Engine::Lock::release_with_chores() noexcept {
  engine_.wake_sleepers();
  Task* finished = std::exchange(engine_.finished_, nullptr);
  engine_.last_finished_ = &engine_.finished_;
  const bool should_yield = std::exchange(engine_.should_yield_, false);
  if (engine_.garbage_.empty()) [[likely]] {
    engine_.mutex_.unlock();
  } else {
    std::vector<std::shared_ptr<void>> garbage = std::exchange(engine_.garbage_, {});
    engine_.mutex_.unlock();
    for (std::shared_ptr<void>& item : garbage) item.reset();
  }
  while (finished != nullptr) std::exchange(finished, finished->next_)->conclude();
  if (!should_yield) return;
  std::this_thread::yield();
  engine_.mutex_.give_way();
}

inline void Engine::wake_sleepers() noexcept {
  if (!std::exchange(is_disturbed_, false)) return;
  while (!sleepers_.empty()) sleepers_.pop_front().wake();
  while (!idlers_.empty() && (pending_ > 0 || is_stopped())) idlers_.pop_front().wake();
}

bool Engine::exchange_frames() {
  if (!exchange_) return false;
  bool has_moved = exchange_->progress();
  if (directory_.has_held_departures()) has_moved |= directory_.release_departures();
  while (native::Transfer* transfer = exchange_->next_event()) {
    has_moved = true;
    transfer->request.owner->on_event(*transfer);
  }
  has_moved |= !deferred_.empty();
  while (!deferred_.empty()) deferred_.pop_front().run_deferred();
  exchange_->flush();
  return has_moved;
}

void Engine::read_mail() {
  quick_calls_.promote();
  const std::vector<Inbox::Letter> letters = inbox_->take();
  if (exchange_) exchange_->look_afar();
  for (int turns = 0; turns < turns_before_mail; ++turns) {
    if (!exchange_frames()) break;
  }
  for (const Inbox::Letter& letter : letters) letter();
}

/// Returns whether anything happened.
bool Engine::turn() {
  if (is_stopped()) return false;
  tick_of_turn_ = 0;
  const bool has_mail = inbox_->has_mail();
  if (has_mail) read_mail();
  if (!(quick_calls_.empty() ? exchange_frames() : quick_calls_.run()) && !has_mail) return false;
  quiet_rounds_ = 0;
  disturb();
  stop_if_unused();
  return true;
}

/// One round.
bool Engine::watch_for_work() {
  // A driver that took the lock straight back would shut callers out for a whole operation.
  should_yield_ = mutex_.is_wanted();
  const bool is_far = exchange_ && exchange_->awaits_other_hosts();
  for (int polls = is_far ? std::min(polls_per_round_, socket_polls_per_round) : polls_per_round_; polls > 0; --polls) {
    if (turn()) return true;
    relax();
  }
  if (++quiet_rounds_ == rounds_before_sleeping_mid_frame && is_far && network_->is_mid_frame()) {
    quiet_rounds_ = rounds_before_sleeping;
  }
  should_yield_ |= is_oversubscribed_;
  return false;
}

void Engine::expire(Instant now) {
  if (now < next_deadline_) return;
  if (quick_calls_.promote()) exchange_frames();
  next_deadline_ = never;
  for (const std::shared_ptr<Communicator>& group : directory_.open_groups()) group->expire(now);
  if (!deferred_.empty()) exchange_frames();
  next_deadline_ = std::max(next_deadline_, now + deadline_resolution);
  stop_if_unused();
}

bool Engine::poll() {
  const Lock lock(*this, keep_quick_calls);
  const bool has_moved = turn() || (quick_calls_.promote() && turn());
  const Instant now = time_.now();
  const bool is_due = now >= next_deadline_;
  expire(now);
  return has_moved || is_due;
}

bool Engine::spin(const detail::Completion& awaited) {
  while (true) {
    {
      const Lock lock(*this, keep_quick_calls);
      // The count is the engine's, so of many coroutines that await late peers only the first spins.
      if (quiet_rounds_ >= rounds_before_suspending) return false;
      watch_for_work();
    }
    if (awaited.is_done()) return true;
    if (time_slice::is_over()) return false;
  }
}

bool Engine::may_sleep() {
  quick_calls_.promote();
  // Whoever else sleeps on the doorbell may now never see that it rang.
  if (inbox_->doorbell().silence()) disturb();
  if (network_) {
    network_->request_wakeup();
    exchange_->look_afar();
  }
  return !turn();
}

bool Engine::drive(Sleeper& sleeper) {
  const Lock lock(*this, keep_quick_calls);
  sleeper.unlink();
  const Instant start = Clock::now();
  while (pending_ > 0 && watch_for_work()) {
    if (finished_ != nullptr || should_yield_ || Clock::now() - start > time_slice::length) break;
  }
  // On a busy loop the rounds before sleeping may take long, and quick calls have no deadline until they are promoted.
  if (quick_calls_.is_stuck(start) && quick_calls_.promote()) turn();
  expire(start);
  if (pending_ > 0 && (quiet_rounds_ < rounds_before_sleeping || finished_ != nullptr || !may_sleep())) return true;
  should_yield_ = false;
  wake_sleepers();
  if (pending_ == 0) {
    idlers_.push_back(sleeper);
    sleeper.idle();
  } else {
    sleepers_.push_back(sleeper);
    sleeper.sleep(inbox_, next_deadline_);
  }
  return false;
}

void Engine::begin(std::unique_ptr<Driver> driver, std::function<void()> cancel) {
  driver_ = std::move(driver);
  cancel_start_ = std::move(cancel);
  add_pending(never);
}

void Engine::connect(std::unique_ptr<transport::Network> network) {
  if (network->descriptor() >= 0) {
    inbox_->widen(Descriptor::duplicate(network->descriptor()));
    driver_->watch(inbox_->descriptor());
  }
  network_ = std::move(network);
  exchange_ = std::make_unique<native::Exchange>(*network_);
  network_->listen(control_handlers());
  is_oversubscribed_ = network_->is_oversubscribed();
  const auto neighbours = static_cast<int>(std::ranges::count(network_->hosts(), network_->hosts()[network_->rank()]));
  polls_per_round_ = is_oversubscribed_ ? 1 : std::max(1, channel_polls_per_round / neighbours);
}

void Engine::end_start_up() {
  cancel_start_ = nullptr;
  remove_pending();
}

void Engine::abort_everything(const Error& why) {
  if (cancel_start_) cancel_start_();
  for (const std::shared_ptr<Communicator>& group : directory_.open_groups()) {
    // An idle group has lost nothing, so its peers need only hear that it has closed.
    if (group->is_busy()) group->abort(why);
    group->close(nullptr);
  }
  stop_if_unused();
}

void Engine::stop_if_unused() {
  if (pending_ > 0 || directory_.open_count() > 0 || is_stopped()) return;
  monitor_.set_log_hook(nullptr);
  dispose(std::move(exchange_));
  dispose(std::move(network_));
  dispose(std::move(inbox_));
  driver_->stop();
  disturb();
}

void Engine::add_counters(Counters& counters) const {
  if (!exchange_) return;
  const transport::Traffic& traffic = network_->traffic();
  counters.frames_sent = traffic.frames;
  counters.bytes_sent = traffic.bytes;
  counters.tcp_bytes_sent = traffic.tcp_bytes;
  counters.tcp_connections = traffic.connections;
  counters.writes = traffic.writes;
  counters.wakeups = traffic.wakeups;
  counters.early_bytes = exchange_->matcher().early_bytes();
  counters.match_queues = exchange_->matcher().lanes();
  counters.known_groups = directory_.size();
}

bool Engine::add_pending(Instant deadline) noexcept {
  watch_deadline(deadline);
  // A call that wakes the engine is worth spinning for, even if a receive has been pending all along.
  if (pending_ == 0 || quiet_rounds_ >= rounds_before_sleeping) quiet_rounds_ = 0;
  if (pending_++ > 0) return false;
  driver_->set_busy(true);
  return true;
}

void Engine::remove_pending() noexcept {
  disturb();
  if (--pending_ == 0) driver_->set_busy(false);
}

void Engine::watch_deadline(Instant deadline) noexcept {
  next_deadline_ = std::min(next_deadline_, deadline);
  disturb();
}

void Engine::defer(Deferred& work) noexcept {
  deferred_.push_back(work);
  disturb();
}

void Engine::finish(Task& task, std::shared_ptr<Failure> failure) noexcept {
  task.outcome_ = std::move(failure);
  *std::exchange(last_finished_, &task.next_) = &task;
}

}  // namespace tutti::engine
