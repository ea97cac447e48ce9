#pragma once

#include <deque>
#include <map>

#include "group/admission.hpp"
#include "simulator/blocking_process.hpp"

namespace tutti::simulator {

/// Stands in for the processes that would join a cluster's ranks, and for the start-ups of grown worlds.
///
/// A start-up keeps the real one's promise: it succeeds for nobody until every process has begun it. Once anything has
/// gone wrong in the run, it may also fail for any of them, and succeed for the rest.
class Joiners {
 public:
  enum class Conduct : std::uint8_t { sound, dies_when_invited, dies_in_start_up, stalls };

  struct Joiner {
    Conduct conduct;
    Instant arrival;
    std::uint64_t application;  ///< It makes a new one if it is dismissed.
    bool is_gone = false;
    std::uint64_t invited_to = 0;  ///< A world, by the token of its root.
    std::uint64_t admitted_to = 0;
  };

  /// One member's side.
  class Io final : public detail::AdmissionIo {
   public:
    Io(Joiners& joiners, BlockingProcess& process, int rank) noexcept : all_(joiners), process_(process), rank_(rank) {}

    /// The world of the latest start-up.
    [[nodiscard]] std::uint64_t world() const noexcept { return world_; }

    std::vector<elastic::Application> applications() override;
    bool await_arrival(Instant until) override;
    elastic::Contact listen_as_root() override { return {.token = ++all_.last_token_, .listen_address = {}}; }
    void begin_start_up(const elastic::Plan& plan, const elastic::Contact& root) override;
    bool await_start_up(Duration limit) override;
    void cancel_start_up() noexcept override {}
    void conclude(bool stands) noexcept override;

   private:
    Joiners& all_;
    BlockingProcess& process_;
    int rank_;
    std::size_t reported_ = 0;
    std::uint64_t world_ = 0;
    Instant gives_up_at_;
  };

  explicit Joiners(Cluster& cluster) noexcept : cluster_(cluster) {}

  void add(Conduct conduct, Instant arrival);

  std::deque<Joiner> joiners;
  bool has_fault = false;
  /// Is called as a member begins each start-up, and as that ends.
  std::function<void(int rank)> on_step = [](int /*rank*/) {};

 private:
  struct StartUp {
    int absent;  ///< How many processes have yet to begin it.
    Instant met_at = never;
  };

  void begin(StartUp& start_up) const;

  Cluster& cluster_;
  std::uint64_t last_token_ = 0;
  std::map<std::uint64_t, StartUp> start_ups_;
};

}  // namespace tutti::simulator
