#pragma once

#include "runner/internal_calls.hpp"
#include "runner/services.hpp"

namespace tutti::runtime {

/// One group's `GpuBackend`, from connecting until it has let go. The backend answers on its own thread, and this class
/// brings each answer under the scheduler's lock.
class GpuConnection {
 public:
  /// Starts to connect, which takes a call on GPU tensors from every member, and then runs `on_connected`.
  GpuConnection(GroupSink& group, const RunnerServices& services, int device, StreamChoice streams,
                std::function<void()> on_connected);

  [[nodiscard]] bool is_connected() const noexcept { return is_connected_; }
  [[nodiscard]] bool orders_transfers_apart() const noexcept { return backend_->orders_transfers_apart(); }
  /// Runs `work` once the backend is connected, which may be at once. It replaces earlier work that is still waiting.
  void when_connected(std::function<void()> work);
  /// The members without whose first call on the GPU it cannot connect.
  [[nodiscard]] std::vector<int> unconnected() const;

  /// Launches `calls`, which stand for `operations`. `done` runs under the scheduler's lock.
  void submit(const std::vector<Operation*>& operations, std::vector<GpuLaunch::Call> calls, Backend::Done done);
  [[nodiscard]] bool has_launch_under_way() const noexcept { return launches_under_way_ > 0; }
  /// Makes the streams that wait for `call` do so, if it has been enqueued.
  void serve_waiters(GpuCall& call);

  /// Makes every launch end soon.
  void abort();
  /// As `Runner::release`.
  bool release();

 private:
  void on_unique_id(const std::string& id, const std::optional<Error>& error);
  void connect(const std::vector<std::string>& greetings);

  GroupSink& group_;
  const int device_;
  const GpuStreams streams_;
  const std::function<void()> on_connected_;
  std::unique_ptr<GpuBackend> backend_;
  InternalCalls calls_;
  std::function<void()> waiting_work_;
  std::int64_t launches_under_way_ = 0;
  bool is_connected_ = false;
  bool is_released_ = false;
  std::optional<PendingWork> releasing_;
};

}  // namespace tutti::runtime
