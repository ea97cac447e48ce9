#include <tutti/detail/awaiter.hpp>

#include <asio/system_executor.hpp>

#include "engine/loop.hpp"

namespace tutti::detail {

asio::any_io_executor executor_of(const Handle& handle) {
  return handle && handle->engine() ? engine::executor_of(*handle->engine()) : asio::system_executor();
}

asio::awaitable<void> suspend_for(Handle handle) {
  return async_wait(Future<void>{std::move(handle)}, asio::use_awaitable);
}

class Resumer final : public Waiter {
 public:
  void notify(const std::shared_ptr<engine::Failure>& /*failure*/) noexcept override {
    const asio::any_io_executor executor = std::move(work);
    asio::post(executor, [resumer = std::move(self)] {
      if (const std::coroutine_handle<> waiting = resumer->coroutine.exchange(nullptr)) waiting.resume();
    });
  }

  std::atomic<std::coroutine_handle<>> coroutine;
  asio::any_io_executor work;
  std::shared_ptr<Resumer> self;  // While it is subscribed.
};

void resume_after(const Handle& handle, std::coroutine_handle<> coroutine, std::shared_ptr<Resumer>& resumer) {
  resumer = std::make_shared<Resumer>();
  resumer->coroutine = coroutine;
  resumer->work = asio::prefer(executor_of(handle), asio::execution::outstanding_work.tracked);
  resumer->self = resumer;
  if (!handle->subscribe(*resumer)) resumer->notify(nullptr);
}

void cancel_resumption(const Handle& handle, Resumer& resumer) noexcept {
  resumer.coroutine = nullptr;
  if (handle->unsubscribe(resumer)) resumer.self.reset();
}

}  // namespace tutti::detail
