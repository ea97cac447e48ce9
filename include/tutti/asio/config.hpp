#pragma once

// Chooses the Asio that Tutti's headers bind to. All that differs between its kinds and versions is in this file.
//
//   By default          standalone Asio, 1.22 or later
//   TUTTI_BOOST_ASIO    Boost.Asio, 1.81 or later
//   TUTTI_NO_ASIO       none, which is how the library itself is compiled

#include <tutti/export.hpp>

// Asio 1.22 forgets this header.
#include <utility>

#define TUTTI_QUOTE_TEXT(text) #text
#define TUTTI_QUOTE(macro) TUTTI_QUOTE_TEXT(macro)
#define TUTTI_JOIN_TEXT(first, second) first##second
#define TUTTI_JOIN(first, second) TUTTI_JOIN_TEXT(first, second)

#if defined(TUTTI_NO_ASIO)

#ifdef TUTTI_BOOST_ASIO
#error "TUTTI_NO_ASIO and TUTTI_BOOST_ASIO are both defined: use one of the packages tutti-core and tutti-boost."
#endif

#elif defined(TUTTI_BOOST_ASIO)

#if !__has_include(<boost/asio/version.hpp>)
#error "tutti-boost needs the headers of Boost 1.81 or later. Install them, or add their folder to the include path."
#endif

#include <boost/asio/version.hpp>

#if BOOST_ASIO_VERSION < 102600
#error "Tutti needs Boost 1.81 or later."
#endif

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_allocator.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/async_result.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/error.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/system_executor.hpp>
#include <boost/asio/this_coro.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/system/system_error.hpp>

#define TUTTI_ASIO boost::asio
#define TUTTI_ASIO_VERSION BOOST_ASIO_VERSION

// From 1.38, a version namespace lets one program hold two copies of Asio, and each needs a binding of its own.
#ifdef BOOST_ASIO_VERSION_NAMESPACE
#define TUTTI_BINDING TUTTI_JOIN(boost_asio_, BOOST_ASIO_VERSION_NAMESPACE)
#else
#define TUTTI_BINDING boost_asio
#endif

namespace tutti {
namespace asio = boost::asio;
}

namespace tutti::detail::inline TUTTI_BINDING {
using AsioErrorCode = boost::system::error_code;
using AsioSystemError = boost::system::system_error;
}  // namespace tutti::detail::inline TUTTI_BINDING

#else

#if !__has_include(<asio/version.hpp>)
#error "Tutti needs standalone Asio. Install it, or use the package tutti-boost for Boost.Asio, or tutti-core for none."
#endif

#include <asio/version.hpp>

#if ASIO_VERSION < 102200
#error "Tutti needs Asio 1.22 or later."
#endif

// Asio 1.22 does not know that a recent clang has standard coroutines.
#if defined(__clang__) && !defined(ASIO_HAS_CO_AWAIT) && defined(__cpp_impl_coroutine)
#define ASIO_HAS_CO_AWAIT 1
#define ASIO_HAS_STD_COROUTINE 1
#endif

#include <asio/any_io_executor.hpp>
#include <asio/associated_allocator.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/awaitable.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/co_spawn.hpp>
#include <asio/dispatch.hpp>
#include <asio/error.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <asio/strand.hpp>
#include <asio/system_error.hpp>
#include <asio/system_executor.hpp>
#include <asio/this_coro.hpp>
#include <asio/use_awaitable.hpp>

#define TUTTI_ASIO asio
#define TUTTI_ASIO_VERSION ASIO_VERSION

#ifdef ASIO_VERSION_NAMESPACE
#define TUTTI_BINDING TUTTI_JOIN(standalone_asio_, ASIO_VERSION_NAMESPACE)
#else
#define TUTTI_BINDING standalone_asio
#endif

namespace tutti::detail::inline TUTTI_BINDING {
using AsioErrorCode = asio::error_code;
using AsioSystemError = asio::system_error;
}  // namespace tutti::detail::inline TUTTI_BINDING

#endif

#if (defined(TUTTI_BOOST_ASIO) && defined(BOOST_ASIO_DISABLE_THREADS)) || \
    (!defined(TUTTI_BOOST_ASIO) && !defined(TUTTI_NO_ASIO) && defined(ASIO_DISABLE_THREADS))
#error "Tutti posts handlers from threads of its own, so Asio's support for threads must not be disabled."
#endif

/// Gives a member function a symbol for each binding, so that one program can hold both. Other code that depends on
/// the binding is in the inline namespace `TUTTI_BINDING`.
#define TUTTI_PER_BINDING [[gnu::abi_tag(TUTTI_QUOTE(TUTTI_BINDING))]]
