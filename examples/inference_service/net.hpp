#pragma once

// The parts of Asio that the service uses: Boost's in a build with Boost, and otherwise standalone Asio.

#include <tutti/async.hpp>  // Before Asio, since it sets Asio 1.22 up for coroutines.

#ifdef TUTTI_BOOST_ASIO
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/write.hpp>
#else
#include <asio/ip/tcp.hpp>
#include <asio/read_until.hpp>
#include <asio/redirect_error.hpp>
#include <asio/signal_set.hpp>
#include <asio/write.hpp>
#endif

#include <chrono>

namespace inference {

#ifdef TUTTI_BOOST_ASIO
namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using SystemError = boost::system::system_error;
#else
using ErrorCode = asio::error_code;
using SystemError = asio::system_error;
#endif

using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

inline constexpr Clock::time_point never = Clock::time_point::max();

/// The token for a `co_await` that leaves its failure in `error` and does not throw it.
inline auto into(ErrorCode& error) { return asio::redirect_error(asio::use_awaitable, error); }

}  // namespace inference
