#pragma once

#include <tutti/options.hpp>

#include "control/connect.hpp"
#include "world/fast_calls.hpp"
#include "world/group_table.hpp"

namespace tutti::runtime {

/// One rank's part in one world: its connections, its groups and its records. Its scheduler owns it and drives it.
/// Members need the scheduler's lock unless they say otherwise.
class World final : private Workload {
 public:
  /// Makes a world that is not yet connected, and gives it to `scheduler`. It needs no lock.
  static World& create(Scheduler& scheduler, Limits limits);

  World(Scheduler& scheduler, Limits limits) : services_(scheduler, std::move(limits)) {}
  ~World() override;

  /// Makes the driver that `progress` asks for, and has the loop shut the world down if it goes first. It needs no
  /// lock.
  [[nodiscard]] std::unique_ptr<Driver> make_driver(Progress progress) const;
  /// Has `abort_everything` call `cancel`, which may be null, to hurry start-up along.
  void set_start_up_canceller(std::function<void()> cancel) noexcept { cancel_start_up_ = std::move(cancel); }
  /// A fake world is never connected. `lobby` is only kept alive, until the world has stopped.
  void connect(control::Connections connections, std::shared_ptr<void> lobby = nullptr);
  void abort_everything(const Error& why) override;

  /// The limits never change, and so need no lock.
  [[nodiscard]] const Limits& limits() const noexcept { return services_.limits; }
  [[nodiscard]] Telemetry& telemetry() noexcept { return services_.telemetry; }
  [[nodiscard]] Messenger& messenger() noexcept { return services_.messenger; }
  [[nodiscard]] GroupTable& groups() noexcept { return groups_; }
  [[nodiscard]] FastCalls& fast_calls() noexcept { return fast_calls_; }
  /// Null in a fake world, and once the scheduler has stopped.
  [[nodiscard]] transport::Network* network() const noexcept;

  /// Adds the counters that are the world's, and not one group's.
  void add_counters(Counters& counters) const;
  /// The flight recorder, with the calls that are pending.
  [[nodiscard]] Trace trace(std::string reason) const;

 private:
  struct Connected;

  bool progress() override;
  void expire(Instant now) override;
  void fall_back() noexcept override { fast_calls_.fall_back(); }
  [[nodiscard]] bool awaits_other_hosts() const noexcept override;
  [[nodiscard]] bool is_mid_frame() const noexcept override { return network()->is_mid_frame(); }
  void poll_remote_next() noexcept override;
  void request_wakeup() noexcept override;
  void on_out_of_memory() noexcept override;
  void disconnect() noexcept override;

  void take_scope_ends();
  bool act_on_news();

  WorldServices services_;
  GroupTable groups_{services_};
  FastCalls fast_calls_{services_.scheduler};
  std::function<void()> cancel_start_up_;
  std::shared_ptr<Connected> connected_;  // Shared, so that destroying it later needs no memory.
};

}  // namespace tutti::runtime
