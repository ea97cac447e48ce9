#pragma once

// The library's `Loop`, on an Asio executor.

#include <tutti/asio/config.hpp>
#include <tutti/detail/loop.hpp>

#include <mutex>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace tutti::detail::inline TUTTI_BINDING {

class ExecutorLoop final : public Loop {
 public:
  /// Null if `executor` is null.
  static std::shared_ptr<Loop> create(const asio::any_io_executor& executor) {
    if (!executor) return nullptr;
    auto loop = std::make_shared<ExecutorLoop>(executor);
    // A context shuts its newest service down first. A timer makes the reactor, which must outlast the clients.
    loop->make_timer();
    service_of(executor).add(loop);
    return loop;
  }

  static bool is_own(const Loop* loop) noexcept { return loop != nullptr && loop->kind() == own_kind; }

  /// The executor of `loop`. It is the system's if that is null or of another kind, or its context has gone.
  static asio::any_io_executor executor_of(const Loop* loop) {
    if (!is_own(loop)) return asio::system_executor();
    return static_cast<const ExecutorLoop*>(loop)->executor();
  }

  explicit ExecutorLoop(asio::any_io_executor executor) noexcept : executor_(std::move(executor)) {}

  void post(const HandlerPtr& handler) override {
    const std::lock_guard lock(mutex_);
    asio::post(executor_, [handler] { handler->run(); });
  }

  std::unique_ptr<Watch> watch(int descriptor) override { return make<DescriptorWatch>(descriptor); }
  std::unique_ptr<Timer> make_timer() override { return make<SteadyTimer>(); }

  void begin_work() override {
    const std::lock_guard lock(mutex_);
    if (work_count_ == 0) work_.emplace(executor_);
    ++work_count_;
  }

  void end_work() noexcept override {
    const std::lock_guard lock(mutex_);
    if (--work_count_ == 0) work_.reset();
  }

  void add_client(std::shared_ptr<Client> client) override { service_of(executor()).add(std::move(client)); }

  [[nodiscard]] std::string_view kind() const noexcept override { return own_kind; }

 private:
  static constexpr std::string_view own_kind = TUTTI_QUOTE(TUTTI_BINDING) " " TUTTI_QUOTE(TUTTI_ASIO_VERSION);

  class DescriptorWatch final : public Watch {
   public:
    DescriptorWatch(const asio::any_io_executor& executor, int descriptor) : descriptor_(executor, descriptor) {}

    void wait_readable(const HandlerPtr& handler) override {
      descriptor_.async_wait(asio::posix::stream_descriptor::wait_read,
                             [handler](const AsioErrorCode& /*cancelled*/) { handler->run(); });
    }

    void cancel() noexcept override {
      AsioErrorCode ignored;
      descriptor_.cancel(ignored);  // NOLINT(bugprone-unused-return-value): only some versions return the code.
    }

   private:
    asio::posix::stream_descriptor descriptor_;
  };

  class SteadyTimer final : public Timer {
   public:
    explicit SteadyTimer(const asio::any_io_executor& executor) : timer_(executor) {}

    void wait_until(std::chrono::steady_clock::time_point due, const HandlerPtr& handler) override {
      timer_.expires_at(due);
      timer_.async_wait([handler](const AsioErrorCode& cancelled) {
        if (!cancelled) handler->run();
      });
    }

    void cancel() noexcept override { timer_.cancel(); }

   private:
    asio::steady_timer timer_;
  };

  /// Shuts a context's clients down when it is destroyed, and then takes its executor away from its loops.
  class ShutdownService final : public asio::execution_context::service {
   public:
    static inline asio::execution_context::id id;

    explicit ShutdownService(asio::execution_context& context) : service(context) {}

    void add(const std::shared_ptr<ExecutorLoop>& loop) {
      const std::lock_guard lock(mutex_);
      std::erase_if(loops_, [](const std::weak_ptr<ExecutorLoop>& old) { return old.expired(); });
      loops_.push_back(loop);
    }

    void add(std::shared_ptr<Client> client) {
      const std::lock_guard lock(mutex_);
      std::erase_if(clients_, [](const std::shared_ptr<Client>& old) { return old->is_finished(); });
      clients_.push_back(std::move(client));
    }

   private:
    /// A world that is growing may add a client until it has been shut down.
    std::vector<std::shared_ptr<Client>> take_clients() {
      const std::lock_guard lock(mutex_);
      return std::exchange(clients_, {});
    }

    void shutdown() override {
      for (auto clients = take_clients(); !clients.empty(); clients = take_clients()) {
        for (const std::shared_ptr<Client>& client : clients) client->shut_down();
      }
      for (const std::weak_ptr<ExecutorLoop>& known : loops_) {
        if (const std::shared_ptr<ExecutorLoop> loop = known.lock()) loop->leave_context();
      }
    }

    std::mutex mutex_;
    std::vector<std::weak_ptr<ExecutorLoop>> loops_;
    std::vector<std::shared_ptr<Client>> clients_;
  };

  /// With ASIO_USE_TS_EXECUTOR_AS_DEFAULT, an `any_io_executor` has no properties to query.
  template <class Executor>
  static ShutdownService& service_of(const Executor& executor) {
    if constexpr (asio::execution::is_executor<Executor>::value) {
      return asio::use_service<ShutdownService>(asio::query(executor, asio::execution::context));
    } else {
      return asio::use_service<ShutdownService>(executor.context());
    }
  }

  template <class Object, class... Arguments>
  std::unique_ptr<Object> make(Arguments... arguments) const {
    try {
      return std::make_unique<Object>(executor(), arguments...);
    } catch (const AsioSystemError& error) {
      raise_loop_error(error.code().value());
    }
  }

  [[nodiscard]] asio::any_io_executor executor() const {
    const std::lock_guard lock(mutex_);
    return executor_;
  }

  void leave_context() noexcept {
    const std::lock_guard lock(mutex_);
    work_.reset();
    executor_ = asio::system_executor();
  }

  mutable std::mutex mutex_;  // Keeps the context from going while another thread uses its executor.
  asio::any_io_executor executor_;
  std::optional<asio::executor_work_guard<asio::any_io_executor>> work_;
  int work_count_ = 0;
};

}  // namespace tutti::detail::inline TUTTI_BINDING
