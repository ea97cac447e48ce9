#pragma once

#include <gloo/allreduce.h>
#include <gloo/alltoallv.h>
#include <gloo/reduce.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <memory>
#include <type_traits>
#include <vector>

/// All that differs between versions of Gloo, and all that Gloo does not make public. Meson compiles this file by
/// itself, and leaves the backend out if it cannot. So it includes nothing of Tutti's.
namespace tutti::gloo_backend::internals {

namespace tcp = gloo::transport::tcp;

// An explicit instantiation is the one place that may name a private member.
template <class Tag, auto Pointer>
struct Exposed {
  friend auto pointer_to(Tag /*member*/) { return Pointer; }
};

#define TUTTI_EXPOSE(Tag, member) \
  struct Tag {};                  \
  auto pointer_to(Tag);           \
  template struct Exposed<Tag, &tcp::member>

TUTTI_EXPOSE(DeviceLoop, Device::loop_);
TUTTI_EXPOSE(LoopEpoll, Loop::fd_);

inline tcp::Loop& loop_of(tcp::Device& device) { return *(device.*pointer_to(DeviceLoop{})); }
inline int epoll_of(tcp::Loop& loop) { return loop.*pointer_to(LoopEpoll{}); }

#if __has_include(<gloo/transport/tcp/listener.h>)

/// Whether a device has one listener for all its connections, as it has since May 2023, and not one for each.
inline constexpr bool shares_listener = true;

TUTTI_EXPOSE(DeviceListener, Device::listener_);
TUTTI_EXPOSE(LoopPipe, Loop::deferrables_);
TUTTI_EXPOSE(PipeInput, Deferrables::wfd_);

/// The descriptors that `loop` owns but does not watch.
inline std::vector<int> unwatched_descriptors(tcp::Loop& loop) {
  return {epoll_of(loop), loop.*pointer_to(LoopPipe{}).*pointer_to(PipeInput{})};
}

inline tcp::Listener* listener_of(tcp::Device& device) { return (device.*pointer_to(DeviceListener{})).get(); }

#else

inline constexpr bool shares_listener = false;

inline std::vector<int> unwatched_descriptors(tcp::Loop& loop) { return {epoll_of(loop)}; }
inline void* listener_of(tcp::Device& /*device*/) { return nullptr; }

#endif
#undef TUTTI_EXPOSE

/// Makes a device that connects eagerly. Since April 2025 a device may put that off.
template <class Device = tcp::Device>
std::shared_ptr<Device> new_device(const tcp::attr& address) {
  if constexpr (std::is_constructible_v<Device, const tcp::attr&, bool>) {
    return std::make_shared<Device>(address, /*lazyInit=*/false);
  } else {
    return std::make_shared<Device>(address);
  }
}

/// Stops a device or a listener ahead of its destructor, which Gloo allows since March 2025. Otherwise does nothing.
template <class Part>
void shut_down(Part* part) {
  if constexpr (requires { part->shutdown(); }) part->shutdown();
}

template <class Signature>
class HandlerWith;

template <class... Arguments>
class HandlerWith<void (tcp::Handler::*)(Arguments...)> : public tcp::Handler {
  void handleEvents(Arguments... /*arguments*/) final { on_ready(); }
  virtual void on_ready() = 0;
};

/// A handler in Gloo's event loop, whose arguments changed in March 2025.
using Handler = HandlerWith<decltype(&tcp::Handler::handleEvents)>;

inline void watch_for_input(tcp::Loop& loop, int fd, Handler& handler) {
  loop.registerDescriptor(fd, EPOLLIN, &handler);
}

/// Runs the loop on its own thread, from within a handler, until the device stops.
inline void reenter(tcp::Loop& loop) { loop.run(); }

// Gloo's setters take the size of an element from a pointer's type, and blocks only if they lie end to end. Its
// algorithms need neither, so these set the fields directly.

struct AllReduceOptions : gloo::AllreduceOptions {
  using AllreduceOptions::AllreduceOptions;

  void set_elements(std::size_t count, std::size_t element_bytes) {
    impl_.elements = count;
    impl_.elementSize = element_bytes;
  }
};

struct ReduceOptions : gloo::ReduceOptions {
  using gloo::ReduceOptions::ReduceOptions;

  void set_elements(std::size_t count, std::size_t element_bytes) {
    elements = count;
    elementSize = element_bytes;
  }
};

struct AllToAllOptions : gloo::AlltoallvOptions {
  using AlltoallvOptions::AlltoallvOptions;

  using AlltoallvOptions::elementSize;
  using AlltoallvOptions::in;
  using AlltoallvOptions::inLengthPerRank;
  using AlltoallvOptions::inOffsetPerRank;
  using AlltoallvOptions::out;
  using AlltoallvOptions::outLengthPerRank;
  using AlltoallvOptions::outOffsetPerRank;
};

}  // namespace tutti::gloo_backend::internals
