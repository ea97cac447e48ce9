#pragma once

#include <pthread.h>

#include <cstddef>
#include <utility>

namespace tutti {

/// Has each thread keep the memory of the `T`s that it deletes, so that a steady stream of calls does not allocate.
template <class T>
class FreeListAllocated {
 public:
  static void* operator new(std::size_t bytes) { return free_list.first != nullptr ? take() : ::operator new(bytes); }

  static void operator delete(void* memory) noexcept {
    if (free_list.vacancies == 0 || !(free_list.has_cleanup || register_cleanup())) return ::operator delete(memory);
    --free_list.vacancies;
    *static_cast<void**>(memory) = std::exchange(free_list.first, memory);
  }

 private:
  friend T;
  FreeListAllocated() = default;

  /// A `thread_local` with a destructor would end the process if there were no memory to register that.
  static bool register_cleanup() noexcept {
    static pthread_key_t key;
    static const bool has_key = ::pthread_key_create(&key, clean_up) == 0;
    return free_list.has_cleanup = has_key && ::pthread_setspecific(key, &free_list) == 0;
  }

  static void clean_up(void* /*free_list*/) noexcept {
    while (free_list.first != nullptr) ::operator delete(take());
    free_list.vacancies = 0;
  }

  /// The list is trivially destructible, since a handle may outlive the thread's other variables.
  struct FreeList {
    void* first;
    int vacancies;
    bool has_cleanup;  // The list will be freed when the thread ends.
  };

  static void* take() noexcept {
    ++free_list.vacancies;
    return std::exchange(free_list.first, *static_cast<void**>(free_list.first));
  }

#ifdef __SANITIZE_ADDRESS__
  static constexpr int capacity = 0;  // Recycling would hide a use after free.
#else
  static constexpr int capacity = 1024;
#endif
  static inline thread_local FreeList free_list{.first = nullptr, .vacancies = capacity, .has_cleanup = false};
};

}  // namespace tutti
