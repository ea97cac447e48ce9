#include <tutti/detail/awaiter.hpp>

#include <asio/system_executor.hpp>

#include "base/shortage.hpp"
#include "engine/loop.hpp"

namespace tutti::detail {

asio::any_io_executor executor_of(const Handle& handle) {
  return handle && handle->engine() ? runtime::executor_of(*handle->engine()) : asio::system_executor();
}

asio::awaitable<void> suspend_for(Handle handle) {
  return retry_while_out_of_memory([&] { return async_wait(Future<void>{handle}, asio::use_awaitable); });
}

class Resumer final : public Waiter {
 public:
  void notify(const std::shared_ptr<runtime::Failure>& /*failure*/) noexcept override {
    const asio::any_io_executor executor = std::move(work);
    const auto resume = [resumer = std::move(self)] {
      if (const std::coroutine_handle<> waiting = resumer->coroutine.exchange(nullptr)) waiting.resume();
    };
    retry_while_out_of_memory([&] { asio::post(executor, resume); });
  }

  std::atomic<std::coroutine_handle<>> coroutine;
  asio::any_io_executor work;
  std::shared_ptr<Resumer> self;  // While it is subscribed.
};

void resume_after(const Handle& handle, std::coroutine_handle<> coroutine, std::shared_ptr<Resumer>& resumer) {
  resumer = retry_while_out_of_memory([] { return std::make_shared<Resumer>(); });
  resumer->coroutine = coroutine;
  resumer->work = retry_while_out_of_memory(
      [&] { return asio::prefer(executor_of(handle), asio::execution::outstanding_work.tracked); });
  resumer->self = resumer;
  if (!handle->subscribe(*resumer)) resumer->notify(nullptr);
}

void cancel_resumption(const Handle& handle, Resumer& resumer) noexcept {
  resumer.coroutine = nullptr;
  if (handle->unsubscribe(resumer)) resumer.self.reset();
}

}  // namespace tutti::detail
