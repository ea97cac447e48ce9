// Our client on a stand-in for the stores of older PyTorches. pytorch_test.cpp has the real ones.
#include "store/old_server.hpp"

#include <tutti/tutti.hpp>

#include <asio/io_context.hpp>

#include "store/every_call.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

Store client_of(asio::io_context& loop, const StandInOldServer& server) {
  return Store::connect(loop.get_executor(), "127.0.0.1", server.port(), {.timeout = 30s}).wait();
}

TEST_CASE("every call works on a store without PING, or without BARRIER") {
  for (const stores::Op last_op : {stores::Op::cancel_wait, stores::Op::list_keys}) {
    const StandInOldServer server(last_op);
    asio::io_context loop;
    check_every_call(client_of(loop, server), client_of(loop, server));
  }
}

TEST_CASE("a store without VALIDATE is unsupported, and is not made to fill its memory") {
  const StandInOldServer server(std::nullopt);
  asio::io_context loop;
  CHECK_REFUSED(unsupported, "PyTorch 2.1 or older", client_of(loop, server));
  CHECK(server.misread_length() > std::uint64_t{1} << 57);  // More than any processor can address.
}

}  // namespace
}  // namespace tutti::test
