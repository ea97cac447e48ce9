#pragma once

#include <cstddef>
#include <utility>

namespace tutti::engine {

/// Has each thread keep the memory of the `T`s that it deletes, so that a steady stream of calls does not allocate.
template <class T>
class Recycled {
 public:
  static void* operator new(std::size_t bytes) { return spares.first != nullptr ? take() : ::operator new(bytes); }

  static void operator delete(void* memory) noexcept {
    if (spares.room == 0) return ::operator delete(memory);
    if (spares.first == nullptr) thread_local const Sweeper freed_with_the_thread;
    --spares.room;
    *static_cast<void**>(memory) = std::exchange(spares.first, memory);
  }

 private:
  friend T;
  Recycled() = default;

  struct Sweeper {
    Sweeper() = default;
    Sweeper(const Sweeper&) = delete;
    Sweeper& operator=(const Sweeper&) = delete;
    ~Sweeper() {
      while (spares.first != nullptr) ::operator delete(take());
      spares.room = 0;
    }
  };

  /// Trivially destructible, since a handle may outlive the thread's other variables.
  struct Spares {
    void* first;
    int room;
  };

  static void* take() noexcept {
    ++spares.room;
    return std::exchange(spares.first, *static_cast<void**>(spares.first));
  }

#ifdef __SANITIZE_ADDRESS__
  static constexpr int capacity = 0;  // Recycling would hide a use after free.
#else
  static constexpr int capacity = 1024;
#endif
  static inline thread_local Spares spares{.first = nullptr, .room = capacity};
};

}  // namespace tutti::engine
