#include "engine/engine.hpp"

#include "base/error_context.hpp"
#include "base/thread.hpp"
#include "engine/communicator.hpp"

namespace tutti::runtime {
namespace {

/// A look at other hosts is a system call, and their answers take ten times as long to come.
constexpr int socket_polls_per_round = 4;

/// Enough turns to empty the channels of what came before a notice, without waiting for unrelated traffic to end.
constexpr int turns_before_mail = 4;

/// Enough turns to read all that a socket can hold.
constexpr int turns_before_held_departure = 1024;

/// Looking for overdue calls visits every pending one, so it is not done more often than this.
constexpr Duration deadline_resolution = std::chrono::milliseconds(1);

}  // namespace

Engine::Engine(Limits limits, const TimeSource& time)
    : limits_(std::move(limits)),
      time_(time),
      monitor_(*this, limits_.trace_calls),
      tracer_(*this, limits_.trace_dir),
      directory_(*this),
      on_fork_([this] {
        is_inherited_ = true;
        self_ = weak_from_this().lock();
      }) {
  keep_memory_reserve();
}

void Engine::reject_inherited() {
  reject("this belongs to the process that forked this one, and a child must start a world of its own");
}

std::unique_lock<SpinLock> Engine::borrow_lock(Duration patience) noexcept {
  std::unique_lock lock = patience == Duration::max() ? std::unique_lock(mutex_) : std::unique_lock(mutex_, patience);
  if (lock) quick_calls_.promote();
  return lock;
}

/// The control thread reads the engine until the network has gone.
Engine::~Engine() {
  std::unique_lock lock(mutex_);
  inbox_.reset();
  lock.unlock();
  tracer_.join();
  exchange_.reset();
  control_.reset();
  network_.reset();
}

void Engine::Lock::release_with_chores() noexcept {
  if (engine_.has_left_world_) [[unlikely]] {
    engine_.stop_if_unused();
  }
  engine_.wake_sleepers();
  TaskQueue finished = std::exchange(engine_.finished_, {});
  const bool should_yield = std::exchange(engine_.should_yield_, false);
  if (engine_.garbage_.empty()) [[likely]] {
    engine_.mutex_.unlock();
  } else {
    std::vector<std::shared_ptr<void>> garbage = std::exchange(engine_.garbage_, {});
    engine_.mutex_.unlock();
    for (std::shared_ptr<void>& item : garbage) item.reset();
  }
  while (!finished.empty()) finished.pop().conclude();
  if (!should_yield) return;
  std::this_thread::yield();
  engine_.mutex_.give_way();
}

inline void Engine::wake_sleepers() noexcept {
  if (!std::exchange(is_disturbed_, false)) return;
  while (!sleepers_.empty()) sleepers_.pop_front().wake();
  while (!idlers_.empty() && (pending_ > 0 || is_stopped())) idlers_.pop_front().wake();
}

/// Call it in a `catch` block.
void Engine::on_exception() {
  if (caught_error().code() != errc::exhausted) throw;
  leave_world();
}

void Engine::leave_world() noexcept {
  if (is_stopped()) return;
  release_memory_reserve();
  if (!std::exchange(has_left_world_, true)) directory_.announce_out_of_memory();
  quick_calls_.fail_all();
  // Other backends than the native one may need a little memory to stop.
  retry_while_out_of_memory(
      [this] { directory_.for_each_open([](Communicator& group) { group.on_out_of_memory(); }); });
  disturb();
}

std::shared_ptr<Failure> Engine::make_failure(errc code, const char* message) const noexcept {
  try {
    return std::make_shared<Failure>(Error(code, message));
  } catch (const std::bad_alloc&) {
    return shortage_;
  }
}

bool Engine::exchange_frames() {
  if (!exchange_) return false;
  bool has_moved = !copier_.empty();
  if (has_moved) copier_.run();
  if (has_left_world_) return has_moved;
  has_moved |= exchange_->progress();
  if (directory_.has_held_departures()) has_moved |= directory_.release_departures();
  if (exchange_->has_violations()) [[unlikely]] {
    for (const native::Violation& violation : exchange_->take_violations()) directory_.on_violation(violation);
  }
  while (native::Transfer* transfer = exchange_->next_event()) {
    has_moved = true;
    transfer->request.listener->on_event(*transfer);
  }
  has_moved |= !deferred_.empty();
  while (!deferred_.empty()) deferred_.pop_front().run_deferred();
  exchange_->flush();
  return has_moved;
}

inline bool Engine::make_progress() {
  bool has_moved = true;
  contain([&] { has_moved = quick_calls_.empty() ? exchange_frames() : quick_calls_.run(); });
  return has_moved;
}

void Engine::read_mail() {
  quick_calls_.promote();
  const std::vector<PostQueue::Letter> letters = inbox_->take();
  if (inbox_->is_out_of_memory() && !has_left_world_) leave_world();
  if (exchange_) exchange_->poll_remote_next();
  for (int turns = 0; turns < turns_before_mail; ++turns) {
    if (!make_progress()) break;
  }
  for (const PostQueue::Letter& letter : letters) contain(letter);
}

/// Word of a departure waits for that rank's last frames. If nothing is pending, no driver will ever read them.
void Engine::read_news() {
  for (int turns = 0; turns < turns_before_held_departure; ++turns) {
    if (exchange_) exchange_->poll_remote_next();
    if (!turn() || !directory_.has_held_departures() || !is_idle()) return;
  }
}

/// Returns whether anything happened.
bool Engine::turn() {
  if (is_stopped()) return false;
  tick_of_turn_ = 0;
  has_written_call_ = false;
  const bool has_mail = inbox_->has_mail();
  if (has_mail) read_mail();
  if (!make_progress() && !has_mail) return false;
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
  if (++quiet_rounds_ == limits_.spinning.rounds_before_sleeping_mid_frame && is_far && network_->is_mid_frame()) {
    quiet_rounds_ = limits_.spinning.rounds_before_sleeping;
  }
  should_yield_ |= is_oversubscribed_;
  return false;
}

void Engine::expire(Instant now) {
  if (now < next_deadline_) return;
  if (quick_calls_.promote()) make_progress();
  next_deadline_ = never;
  contain([&] { directory_.for_each_timed([&](Communicator& group) { group.expire(now); }); });
  if (!deferred_.empty()) make_progress();
  next_deadline_ = std::max(next_deadline_, now + deadline_resolution);
  stop_if_unused();
}

bool Engine::poll() {
  if (is_inherited_) return false;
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
      if (quiet_rounds_ >= limits_.spinning.rounds_before_suspending) return false;
      watch_for_work();
    }
    if (awaited.is_done()) return true;
    if (time_.is_slice_over()) return false;
  }
}

bool Engine::may_sleep() {
  quick_calls_.promote();
  // Whoever else sleeps on the doorbell may now never see that it rang.
  if (inbox_->doorbell().drain()) disturb();
  if (network_) {
    network_->request_wakeup();
    exchange_->poll_remote_next();
  }
  return !turn();
}

bool Engine::drive(Sleeper& sleeper) {
  if (is_inherited_) return false;
  const Lock lock(*this, keep_quick_calls);
  sleeper.unlink();
  const Instant start = time_.now();
  while (pending_ > 0 && watch_for_work()) {
    if (!finished_.empty() || should_yield_ || time_.now() - start > time_slice::length) break;
  }
  // On a busy loop the rounds before sleeping may take long, and quick calls have no deadline until they are promoted.
  if (quick_calls_.is_stuck(start) && quick_calls_.promote()) turn();
  expire(start);
  const bool has_spun_enough = quiet_rounds_ >= limits_.spinning.rounds_before_sleeping;
  if (pending_ > 0 && (!has_spun_enough || !finished_.empty() || !may_sleep())) return true;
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

void Engine::connect(control::Connections connections) {
  std::unique_ptr<transport::Network>& network = connections.data;
  if (network->descriptor() >= 0) {
    inbox_->widen(Descriptor::duplicate(network->descriptor()));
    driver_->watch(inbox_->descriptor());
  }
  network_ = std::move(network);
  control_ = std::move(connections.control);
  exchange_ = std::make_shared<native::Protocol>(*network_);
  control_->listen(control_handlers());
  is_oversubscribed_ = network_->is_oversubscribed();
  const auto neighbours = static_cast<int>(std::ranges::count(network_->hosts(), network_->hosts()[network_->rank()]));
  polls_per_round_ = is_oversubscribed_ ? 1 : std::max(1, limits_.spinning.channel_polls_per_round / neighbours);
}

void Engine::end_start_up() {
  cancel_start_ = nullptr;
  remove_pending();
}

void Engine::abort_everything(const Error& why) {
  if (cancel_start_) cancel_start_();
  catch_up();
  const auto end = [&](Communicator& group) {
    // An idle group has lost nothing, so its peers need only hear that it has closed.
    if (group.is_busy()) group.abort(why);
    group.close(nullptr);
  };
  contain([&] { directory_.for_each_open(end); });
  if (has_left_world_) retry_while_out_of_memory([&] { directory_.for_each_open(end); });
  while (!copier_.empty()) contain([this] { copier_.run(); });  // No loop is left to hold up.
  stop_if_unused();
}

void Engine::stop_if_unused() {
  if (pending_ > 0 || directory_.open_count() > 0 || is_stopped()) return;
  monitor_.set_log_hook(nullptr);
  dispose(std::move(exchange_));
  dispose(std::move(control_));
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
  counters.early_bytes = exchange_->matcher().unexpected_bytes();
  counters.match_queues = exchange_->matcher().queue_count();
  counters.known_groups = directory_.size();
}

void Engine::add_pending(Instant deadline) noexcept {
  watch_deadline(deadline);
  // A call that wakes the engine is worth spinning for, even if a receive has been pending all along.
  if (pending_ == 0 || quiet_rounds_ >= limits_.spinning.rounds_before_sleeping) quiet_rounds_ = 0;
  if (pending_++ == 0) driver_->set_busy(true);
}

void Engine::remove_pending() noexcept {
  TUTTI_ASSERT(pending_ > onlookers);
  has_written_call_ = false;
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
  TUTTI_ASSERT(!task.is_done());
  failure ? finish_after_traces(task, std::move(failure)) : finished_.push(task);
}

void Engine::finish_after_traces(Task& task, std::shared_ptr<Failure> failure) noexcept {
  task.outcome_ = std::move(failure);
  if (!tracer_.is_writing() || is_stopped()) return finished_.push(task);
  if (awaiting_traces_.empty()) add_pending(never);
  awaiting_traces_.push(task);
}

void Engine::on_traces_written() noexcept {
  if (awaiting_traces_.empty() || tracer_.is_writing()) return;
  while (!awaiting_traces_.empty()) finished_.push(awaiting_traces_.pop());
  remove_pending();
}

void Engine::dispose(std::shared_ptr<void> garbage) noexcept {
  if (garbage.use_count() > 0) retry_while_out_of_memory([&] { garbage_.push_back(std::move(garbage)); });
}

}  // namespace tutti::runtime
