#pragma once

#include <pthread.h>

#include <cstddef>
#include <utility>

namespace tutti {

/// Has each thread keep the memory of the `T`s that it deletes, so that a steady stream of calls does not allocate.
template <class T>
class FreeListAllocated {
 public:
  static void* operator new(std::size_t bytes) { return spares.first != nullptr ? take() : ::operator new(bytes); }

  static void operator delete(void* memory) noexcept {
    if (spares.room == 0 || !(spares.is_swept || sweep_with_thread())) return ::operator delete(memory);
    --spares.room;
    *static_cast<void**>(memory) = std::exchange(spares.first, memory);
  }

 private:
  friend T;
  FreeListAllocated() = default;

  /// A `thread_local` with a destructor would end the process if there were no memory to register that.
  static bool sweep_with_thread() noexcept {
    static pthread_key_t key;
    static const bool has_key = ::pthread_key_create(&key, sweep) == 0;
    return spares.is_swept = has_key && ::pthread_setspecific(key, &spares) == 0;
  }

  static void sweep(void* /*spares*/) noexcept {
    while (spares.first != nullptr) ::operator delete(take());
    spares.room = 0;
  }

  /// Trivially destructible, since a handle may outlive the thread's other variables.
  struct Spares {
    void* first;
    int room;
    bool is_swept;  // They will be freed when the thread ends.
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
  static inline thread_local Spares spares{.first = nullptr, .room = capacity, .is_swept = false};
};

}  // namespace tutti
