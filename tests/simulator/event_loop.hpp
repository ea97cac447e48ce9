#pragma once

#include "engine/pump.hpp"
#include "simulator/cluster.hpp"

namespace tutti::simulator {

/// Stands in for Asio under the production `Pump`. As Asio's handlers do, it keeps the engine alive while it has any.
class LoopStandIn final : public runtime::Driver, private runtime::Pump::Loop {
 public:
  LoopStandIn(runtime::Engine& engine, Cluster& cluster, int rank) noexcept
      : engine_(engine), cluster_(cluster), rank_(rank) {}

  void start() noexcept { run_soon(); }
  [[nodiscard]] bool has_ready_handler() const { return is_alarm_due() || is_run_due(); }
  /// The caller holds the engine.
  void run_ready_handlers();
  /// Drops the handlers, as a context that is destroyed does. The caller holds the engine.
  void shut_down() noexcept { alive_.reset(); }

  void post(std::function<void()> hook) override { cluster_.timeline.in({}, std::move(hook)); }
  void stop() noexcept override;

 private:
  enum class Chain : std::uint8_t { none, posted, awaits_descriptor };

  [[nodiscard]] bool is_alarm_due() const noexcept { return alarm_ && *alarm_ <= cluster_.timeline.now(); }
  [[nodiscard]] bool is_run_due() const;
  void add_handler(Chain chain) noexcept;

  void run_soon() noexcept override { add_handler(Chain::posted); }
  void run_when_readable() noexcept override { add_handler(Chain::awaits_descriptor); }
  void cancel_wait() noexcept override;
  void set_alarm(Instant due) noexcept override;
  void cancel_alarm() noexcept override { alarm_.reset(); }

  runtime::Engine& engine_;
  Cluster& cluster_;
  int rank_;
  runtime::Pump pump_{engine_, *this};
  Chain chain_ = Chain::none;
  std::optional<Instant> alarm_;
  Instant last_alarm_;
  std::shared_ptr<runtime::Engine> alive_;
};

}  // namespace tutti::simulator
