#include "backend/gloo/gloo.hpp"

#include <gloo/config.h>
#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "backend/chunked/chunked_calls.hpp"
#include "backend/gloo/collectives.hpp"
#include "backend/gloo/group_connections.hpp"
#include "backend/gloo/tcp_device.hpp"
#include "backend/names.hpp"
#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "base/shortage.hpp"
#include "base/thread.hpp"

namespace tutti::gloo_backend {
namespace {

/// The error for the exception that is being handled.
Error current_error() noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    switch (shortage_behind(error)) {
      case Shortage::memory: return out_of_memory();
      case Shortage::descriptors: return {errc::exhausted, fmt::format("Gloo is short of resources: {}", error.what())};
      case Shortage::none: break;
    }
    return {errc::peer_lost, fmt::format("Gloo lost a connection: {}", error.what())};
  }
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

/// Keeps this thread, and the I/O thread if this one starts it, from taking the core of whoever wakes them. The I/O
/// thread spins while a group's thread holds a connection's lock, so displacing that one wastes a whole time slice.
void wake_without_preempting() noexcept {
  const sched_param priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
}

/// Runs one lane's launches on a thread of its own, since Gloo's collectives block.
class GlooBackend final : public Backend {
 public:
  GlooBackend(BackendContext context, std::shared_ptr<TcpDevices> devices)
      : context_(std::move(context)),
        devices_(std::move(devices)),
        calls_({.chunk_bytes = chunk_bytes}, context_.rank, context_.size) {
    if (const char* value = std::getenv(interface_variable)) interface_setting_ = value;
  }

  ~GlooBackend() override {
    if (!thread_.joinable()) return;
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

  void launch(const Collective& call, Done done) override {
    try {
      if (!thread_.joinable()) thread_ = start_thread("tutti-gloo", [this] { serve(); });
    } catch (...) {
      done(caught_error());
      return;
    }
    {
      const std::lock_guard lock(mutex_);
      call_ = &call;
      done_ = std::move(done);
    }
    changed_.notify_one();
  }

  void abort() noexcept override { connections_.interrupt(); }

 private:
  void serve() {
    wake_without_preempting();
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return call_ != nullptr || stopping_; });
      if (call_ == nullptr) break;
      const Collective& call = *std::exchange(call_, nullptr);
      const Done done = std::exchange(done_, nullptr);
      lock.unlock();
      done(attempt(call));
    }
    connections_.close();
  }

  std::optional<Error> attempt(const Collective& call) {
    try {
      if (!connections_.connected())
        connections_.connect(devices_->get(interface_setting_, context_.address), context_);
      chunked::Steps steps = calls_.steps_of(call);
      while (const chunked::Step* step = steps.next()) {
        connections_.check();
        run(connections_.context(), *step);
      }
      return std::nullopt;
    } catch (...) {
      // Until its connection is closed, Gloo's I/O thread spins on a transfer whose buffer has gone.
      connections_.close();
      return current_error();
    }
  }

  const BackendContext context_;
  const std::shared_ptr<TcpDevices> devices_;
  std::string interface_setting_;
  GroupConnections connections_;
  chunked::ChunkedCalls calls_;
  std::thread thread_;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  const Collective* call_ = nullptr;
  Done done_;
  bool stopping_ = false;
};

}  // namespace

BackendInfo info() {
  return {.name = "gloo",
          .create = [devices = std::make_shared<TcpDevices>()](
                        const BackendContext& context) { return std::make_unique<GlooBackend>(context, devices); },
          .version = fmt::format("{}.{}.{}", GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR, GLOO_VERSION_PATCH),
          .lanes = most_lanes,
          .runs_scans = true,
          .reduces_structs = true};
}

}  // namespace tutti::gloo_backend
