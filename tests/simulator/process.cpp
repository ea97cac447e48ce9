#include "simulator/process.hpp"

#include "group/door.hpp"
#include "simulator/network.hpp"

namespace tutti::simulator {

using engine::Engine;

class Process::Driver final : public engine::Driver {
 public:
  explicit Driver(Process& process) noexcept : process_(process) {}

  void post(std::function<void()> hook) override { process_.timeline_.in({}, std::move(hook)); }
  void set_busy(bool is_busy) noexcept override { process_.is_busy_ = is_busy; }
  void stop() noexcept override {}

 private:
  Process& process_;
};

Process::Process(Cluster& cluster, int rank) : cluster_(cluster), timeline_(cluster.timeline), rank_(rank) {
  cluster.hooks(rank).wake = [this] { wake(); };
}

Group Process::open_world() {
  static const auto registry = std::make_shared<const BackendRegistry>();
  const InitOptions defaults;
  const auto engine = std::make_shared<Engine>(engine::Limits{.max_pending = defaults.max_pending,
                                                              .max_object_bytes = defaults.max_object_bytes,
                                                              .fusion_bytes = defaults.fusion_bytes,
                                                              .trace_calls = 8,
                                                              .trace_dir = {}},
                                               engine::TimeSource(&timeline_));
  engine_ = engine;
  const detail::GroupSettings settings{.registry = registry,
                                       .backends = detail::choose_backends(native_backend, "backend", *registry),
                                       .name = "world",
                                       .description = {},
                                       .timeout = group_timeout};
  std::vector<int> ranks(cluster_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const Engine::Lock lock(*engine);
  engine->begin(std::make_unique<Driver>(*this), nullptr);
  engine->connect(join_cluster(cluster_, rank_));
  Group world = Door::group_of(std::make_shared<detail::GroupCore>(engine, settings, 0, rank_, std::move(ranks)));
  engine->end_start_up();
  return world;
}

void Process::run(Routine program) {
  waiting_ = program_.emplace(std::move(program)).handle();
  wake();
}

void Process::stall(Duration length) {
  computes_until_ = std::max(computes_until_, timeline_.now() + length);
  wake_at(computes_until_);
}

void Process::watch(Work work, Outcome& outcome, std::function<void()> on_success) {
  outcome.began = timeline_.now();
  watched_.push_back({.work = std::move(work), .outcome = &outcome, .on_success = std::move(on_success)});
}

Process::Suspend Process::settle() noexcept {
  is_settling_ = true;
  return {{}, &waiting_};
}

Process::Suspend Process::sleep(Duration length) {
  wake_at(sleeps_until_ = timeline_.now() + length);
  return {{}, &waiting_};
}

Process::Suspend Process::compute(Duration length) {
  stall(length);
  return {{}, &waiting_};
}

void Process::wake() {
  if (std::exchange(is_woken_, true)) return;
  timeline_.in(cluster_.random.up_to(cluster_.hardware.wake_delay), [this] { take_turn(); });
}

void Process::wake_at(Instant due) {
  timeline_.at(due, [this] { wake(); });
}

void Process::take_turn() {
  is_woken_ = false;
  const auto is_stopped = [this] { return cluster_.is_killed(rank_) || cluster_.is_frozen(rank_); };
  if (cluster_.is_killed(rank_)) return tear_down();
  if (!program_ || is_stopped() || timeline_.now() < computes_until_) return;
  if (drive()) wake();
  if (is_stopped()) return;
  observe();
  if (timeline_.now() < sleeps_until_ || (is_settling_ && !watched_.empty())) return;
  is_settling_ = false;
  waiting_.resume();
  if (!program_->handle().done()) return wake();
  program_->await_resume();
  program_.reset();
}

/// Returns whether there may be more to do at once.
bool Process::drive() {
  const std::shared_ptr<Engine> engine = engine_.lock();
  for (int turns = cluster_.random.between(1, 4); turns > 0; --turns) {
    if (!is_busy_) return false;
    if (engine->poll()) continue;
    // As any driver does before it sleeps.
    engine->exchange()->look_afar();
    if (engine->poll()) continue;
    const Instant due = engine->next_deadline();
    if (due != never && std::exchange(alarm_, due) != due) wake_at(due);
    return false;
  }
  return true;
}

void Process::observe() {
  watched_.remove_if([this](const Watched& watched) {
    if (!watched.work.future().handle->is_done()) return false;
    watched.outcome->ended = timeline_.now();
    watched.outcome->resumed = std::max(computes_until_, cluster_.thawed_at(rank_));
    try {
      watched.work.future().get();
    } catch (const Error& error) {
      watched.outcome->error = error;
      return true;
    }
    if (watched.on_success) watched.on_success();
    return true;
  });
}

void Process::tear_down() {
  const std::shared_ptr<Engine> engine = engine_.lock();
  if (engine) {
    const Engine::Lock lock(*engine);
    engine->abort_everything(Error(errc::aborted, "the process is gone"));
  }
  watched_.clear();
  program_.reset();
}

}  // namespace tutti::simulator
