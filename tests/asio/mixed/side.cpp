#include "asio/mixed/side.hpp"

namespace tutti::test {
namespace {

asio::awaitable<Tensor> result_of(AsyncTensor pending) { co_return co_await pending; }

class AsioSide final : public Side {
 public:
  Async<Group> join(const InitOptions& options) override { return init(context_.get_executor(), options); }

  void run() override {
    context_.restart();
    context_.run();
  }

  bool is_executor_of(const Group& group) override {
    return group.executor() == asio::any_io_executor(context_.get_executor());
  }
  bool sees_system_executor(const Group& group) override {
    return group.executor() == asio::any_io_executor(asio::system_executor());
  }

  void await(AsyncTensor pending, Handler handler) override {
    asio::co_spawn(context_, result_of(std::move(pending)), std::move(handler));
  }
  void async_wait(const AsyncTensor& pending, Handler handler) override { pending.async_wait(std::move(handler)); }

 private:
  asio::io_context context_;
};

}  // namespace

#ifdef TUTTI_BOOST_ASIO
std::unique_ptr<Side> make_boost_side() { return std::make_unique<AsioSide>(); }
#else
std::unique_ptr<Side> make_standalone_side() { return std::make_unique<AsioSide>(); }
#endif

}  // namespace tutti::test
