#pragma once

#include <functional>
#include <thread>

namespace tutti {

/// Starts a thread that takes no asynchronous signal, so the program's own handling stays as it set it up.
/// `name` has at most 15 characters.
std::thread start_thread(const char* name, std::function<void()> body);

/// Tells the processor that this is a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace tutti
