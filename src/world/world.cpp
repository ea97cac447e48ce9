#include "world/world.hpp"

#include "scheduler/loop_driver.hpp"
#include "scheduler/thread_driver.hpp"
#include "world/control_handlers.hpp"

namespace tutti::runtime {
namespace {

/// Shuts a world down before its loop goes. Its waits then fail, and the loop destroys their handlers without running
/// them, as it does its own.
class WorldClient final : public detail::Loop::Client {
 public:
  explicit WorldClient(std::weak_ptr<Scheduler> scheduler) noexcept : scheduler_(std::move(scheduler)) {}

  void shut_down() noexcept override {
    if (const std::shared_ptr<Scheduler> scheduler = scheduler_.lock()) scheduler->shut_down();
  }
  [[nodiscard]] bool is_finished() const noexcept override { return scheduler_.expired(); }

 private:
  std::weak_ptr<Scheduler> scheduler_;
};

}  // namespace

/// What a world has only while it is connected. The members are destroyed from last to first, so the control thread
/// stops before the network goes.
struct World::Connected {
  Connected(Scheduler& scheduler, control::Connections given, std::int64_t fusion_bytes)
      : connections(std::move(given)),
        protocol(*connections.data),
        copier(scheduler, connections.data->arena()),
        gpu_order(scheduler),
        services{*connections.data, protocol, copier, gpu_order, fusion_bytes} {}

  std::shared_ptr<void> lobby;
  control::Connections connections;
  native::Protocol protocol;
  Copier copier;
  GpuOrder gpu_order;
  const RunnerServices services;
};

World& World::create(Scheduler& scheduler, Limits limits) {
  auto* world = new World(scheduler, std::move(limits));
  scheduler.set_workload(std::unique_ptr<Workload>(static_cast<Workload*>(world)));
  return *world;
}

World::~World() { services_.tracer.join(); }

std::unique_ptr<Driver> World::make_driver(Progress progress) const {
  Scheduler& scheduler = services_.scheduler;
  std::unique_ptr<Driver> driver =
      progress == Progress::thread ? make_thread_driver(scheduler) : make_loop_driver(scheduler);
  scheduler.loop().add_client(std::make_shared<WorldClient>(scheduler.weak_from_this()));
  return driver;
}

void World::connect(control::Connections connections, std::shared_ptr<void> lobby) {
  Scheduler& scheduler = services_.scheduler;
  const transport::Network& network = *connections.data;
  scheduler.set_network(network.descriptor(), network.ranks_on_host(), network.is_oversubscribed());
  connected_ = std::make_shared<Connected>(scheduler, std::move(connections), limits().fusion_bytes);
  connected_->lobby = std::move(lobby);
  control::ControlPlane& control = *connected_->connections.control;
  services_.data = &connected_->services;
  fast_calls_.connect(connected_->protocol);
  services_.messenger.connect(control, connected_->protocol);
  control.listen(make_control_handlers(services_, groups_, control));
}

void World::disconnect() noexcept {
  services_.telemetry.set_log_hook(nullptr);
  services_.telemetry.set_call_hook(nullptr);
  services_.data = nullptr;
  if (connected_) connected_->gpu_order.unlink();
  services_.scheduler.destroy_after_unlock(std::move(connected_));
}

transport::Network* World::network() const noexcept {
  return connected_ ? connected_->connections.data.get() : nullptr;
}

[[gnu::flatten]] bool World::progress() {
  if (!connected_) return false;
  if (services_.scheduler.has_left_world()) return connected_->copier.run();
  native::Protocol& protocol = connected_->protocol;
  bool has_moved = protocol.progress();
  if (!protocol.scope_ends().empty()) {
    take_scope_ends();
    if (services_.scheduler.has_left_world()) return true;
    has_moved = true;
  }
  if (services_.healing) [[unlikely]] {
    if (!protocol.network().is_healing()) services_.healing.reset();
    protocol.poll_remote_next();
  }
  if (protocol.has_events() || protocol.has_violations() || protocol.fast_path().is_mispredicted() ||
      groups_.has_held_departures() || !connected_->copier.empty() || services_.scheduler.has_deferred()) {
    has_moved |= act_on_news();
  }
  protocol.flush();
  has_moved |= protocol.fast_path().has_ready();
  fast_calls_.finish_ready();
  return has_moved;
}

/// The calls that are ready finish first, since a scope with none pending can end without any falling back.
[[gnu::noinline]] void World::take_scope_ends() {
  native::Protocol& protocol = connected_->protocol;
  if (protocol.fast_path().has_ready()) {
    protocol.flush();
    fast_calls_.finish_ready();
  }
  groups_.take_scope_ends();
}

/// The part of a pass that may change a group. Returns whether it did anything.
[[gnu::noinline]] bool World::act_on_news() {
  native::Protocol& protocol = connected_->protocol;
  bool has_moved = fast_calls_.fall_back();
  has_moved |= connected_->copier.run();
  if (services_.scheduler.has_left_world()) return true;
  if (groups_.has_held_departures()) has_moved |= groups_.release_departures();
  if (protocol.has_violations()) [[unlikely]] {
    for (const native::Violation& violation : protocol.take_violations()) groups_.on_violation(violation);
  }
  while (native::Transfer* transfer = protocol.next_event()) {
    has_moved = true;
    transfer->request.listener->on_event(*transfer);
  }
  return services_.scheduler.run_deferred() || has_moved;
}

void World::expire(Instant now) {
  groups_.for_each_timed([now](Communicator& group) { group.expire(now); });
  if (connected_) groups_.scopes().expire(now);
}

bool World::awaits_other_hosts() const noexcept { return connected_ && connected_->protocol.awaits_other_hosts(); }

void World::poll_remote_next() noexcept {
  if (connected_) connected_->protocol.poll_remote_next();
}

void World::request_wakeup() noexcept {
  if (connected_) network()->request_wakeup();
  poll_remote_next();
}

void World::on_out_of_memory() noexcept {
  groups_.drop_departures();
  services_.healing.reset();
  services_.messenger.announce_out_of_memory();
  fast_calls_.fail_all();
  // Other backends than the native one may need a little memory to stop.
  retry_while_out_of_memory([this] { groups_.for_each_open([](Communicator& group) { group.on_out_of_memory(); }); });
}

void World::abort_everything(const Error& why) {
  Scheduler& scheduler = services_.scheduler;
  if (cancel_start_up_) cancel_start_up_();
  scheduler.catch_up();
  const auto end = [&](Communicator& group) {
    // An idle group has lost nothing, so its peers need only hear that it has closed.
    if (group.is_busy()) group.abort(why);
    group.close(nullptr);
  };
  scheduler.contain([&] { groups_.for_each_open(end); });
  if (scheduler.has_left_world()) retry_while_out_of_memory([&] { groups_.for_each_open(end); });
  // No loop is left for a long copy to hold up.
  while (connected_ && !connected_->copier.empty()) scheduler.contain([this] { connected_->copier.run(); });
}

void World::add_counters(Counters& counters) const {
  if (!connected_) return;
  const transport::Traffic& traffic = network()->traffic();
  counters.frames_sent = traffic.frames;
  counters.bytes_sent = traffic.bytes;
  counters.tcp_bytes_sent = traffic.tcp_bytes;
  counters.tcp_connections = traffic.connections;
  counters.writes = traffic.writes;
  counters.wakeups = traffic.wakeups;
  counters.early_bytes = connected_->protocol.matcher().unexpected_bytes();
  counters.match_queues = connected_->protocol.matcher().queue_count();
  counters.known_groups = groups_.size();
}

Trace World::trace(std::string reason) const {
  Trace trace = trace_of_pending(services_.telemetry, services_.groups, std::move(reason));
  const FlightRecorder& recorder = services_.telemetry.recorder;
  recorder.copy(0, recorder.total(), trace.calls);
  return trace;
}

}  // namespace tutti::runtime
