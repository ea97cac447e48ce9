#pragma once

#include <tutti/detail/loop.hpp>

#include "simulator/cluster.hpp"

namespace tutti::simulator {

/// Stands in for Asio under the production driver, which has at most one handler, one watch and one timer at a time.
class LoopStandIn final : public detail::Loop {
 public:
  LoopStandIn(Cluster& cluster, int rank) noexcept : cluster_(cluster), rank_(rank) {}

  [[nodiscard]] bool has_ready_handler() const { return is_alarm_due() || is_handler_due() || !others_.empty(); }
  void run_ready_handlers();
  /// Drops the handlers, as a context that is destroyed does.
  void drop_handlers() noexcept;

  void post(const HandlerPtr& handler) override;
  std::unique_ptr<Watch> watch(int descriptor) override;
  std::unique_ptr<Timer> make_timer() override;
  void begin_work() override {}
  void end_work() noexcept override {}
  void add_client(std::shared_ptr<Client> /*client*/) override {}
  [[nodiscard]] std::string_view kind() const noexcept override { return "simulator"; }

 private:
  class WatchStandIn;
  class TimerStandIn;

  [[nodiscard]] bool is_alarm_due() const noexcept { return on_alarm_ && alarm_ <= cluster_.timeline.now(); }
  [[nodiscard]] bool is_handler_due() const { return handler_ && (!awaits_descriptor_ || cluster_.is_readable(rank_)); }
  void add_handler(const HandlerPtr& handler, bool awaits_descriptor) noexcept;

  Cluster& cluster_;
  int rank_;
  const Handler* driver_ = nullptr;  // The first handler that was posted, which drives the world.
  std::vector<HandlerPtr> others_;
  HandlerPtr handler_;
  bool awaits_descriptor_ = false;
  HandlerPtr on_alarm_;
  Instant alarm_;
};

}  // namespace tutti::simulator
