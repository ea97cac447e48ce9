#pragma once

// Stand-ins for the calls through which a process gets memory and descriptors. They refuse when a test says so.

#include <chrono>

namespace tutti::test {

enum class Resource : std::uint8_t { memory, descriptors };

/// Refuses request number `first`, counting from 0 over all threads, and every later one for `duration`.
void refuse(Resource resource, long first, std::chrono::milliseconds duration);
/// Stops refusing. Returns whether any request was refused.
bool stop_refusing();

/// While it lives, this thread's requests are the test's own, and so are neither counted nor refused.
class Exempt {
 public:
  Exempt() noexcept;
  Exempt(const Exempt&) = delete;
  Exempt& operator=(const Exempt&) = delete;
  ~Exempt();
};

}  // namespace tutti::test
