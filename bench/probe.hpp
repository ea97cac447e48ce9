#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <string>
#include <system_error>
#include <thread>

namespace bench {

/// Times a cache line's round trip between ranks 0 and 1, with no library. That tells whether their cores share a cache
/// just now, which on a virtual machine changes from second to second.
class Probe {
 public:
  /// `path` names a file of zeros that all ranks are given, or is "-" for no probe.
  Probe(const std::string& path, int rank) : rank_(rank) {
    if (path == "-" || rank > 1) return;
    const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
    void* line = ::mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (line == MAP_FAILED) throw std::system_error(errno, std::generic_category(), path);
    ::close(file);
    count_ = static_cast<std::atomic<unsigned>*>(line);
  }

  /// The nanoseconds of a round trip, or 0 with no probe. Both ranks call it together.
  double measure() {
    if (count_ == nullptr) return 0;
    constexpr int trips = 40;
    std::array<double, 9> times{};
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      for (int trip = 0; trip < trips; ++trip) pass_on();
      time = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / trips;
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  void pass_on() {
    const unsigned turn = (2 * passes_++) + rank_;
    for (int looks = 0; count_->load() != turn; ++looks) {
      if (looks > 2000) std::this_thread::yield();  // The two may be on one core.
    }
    count_->store(turn + 1, std::memory_order_release);
  }

  int rank_;
  unsigned passes_ = 0;
  std::atomic<unsigned>* count_ = nullptr;
};

}  // namespace bench
