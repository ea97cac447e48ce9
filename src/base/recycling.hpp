#pragma once

#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace tutti {

/// Each thread keeps the small blocks that it frees, by size, so that a steady stream of calls does not reach the heap.
/// A block may be freed on any thread.
class BlockCache {
 public:
  static void* allocate(std::size_t bytes) {
    if (bytes > largest_bytes) return ::operator new(bytes);
    const SizeClass size = class_of(bytes);
    return lists != nullptr && (*lists)[size.index].first != nullptr ? (*lists)[size.index].take()
                                                                     : ::operator new(size.bytes);
  }

  /// `bytes` is what the block was allocated with.
  static void deallocate(void* block, std::size_t bytes) noexcept {
    if (bytes > largest_bytes || (lists == nullptr && !open())) return ::operator delete(block);
    FreeList& list = (*lists)[class_of(bytes).index];
    list.vacancies > 0 ? list.keep(block) : ::operator delete(block);
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t largest_bytes = 0;  // Recycling would hide a use after free, and rounding an overflow.
#else
  static constexpr std::size_t largest_bytes = 20 << 10;
#endif
  static constexpr int most_small_blocks = 1024;
  static constexpr int most_large_blocks = 16;
  static constexpr std::size_t size_classes = 29;

  struct SizeClass {
    std::size_t index;
    std::size_t bytes;
  };

  /// Sizes are multiples of 64 bytes, and beyond 512 there are four in each doubling.
  static constexpr SizeClass class_of(std::size_t bytes) noexcept {
    const std::size_t last = std::max<std::size_t>(bytes, 1) - 1;
    const std::size_t shift = std::bit_width(last | 511U) - 3;
    return {.index = (4 * (shift - 6)) + (last >> shift), .bytes = ((last >> shift) + 1) << shift};
  }

  struct FreeList {
    void* take() noexcept {
      ++vacancies;
      return std::exchange(first, *static_cast<void**>(first));
    }
    void keep(void* block) noexcept {
      --vacancies;
      *static_cast<void**>(block) = std::exchange(first, block);
    }

    void* first;
    int vacancies;
  };

  using Lists = std::array<FreeList, size_classes>;

  /// Gives the thread its lists, and has them freed when it ends. A `thread_local` with a destructor would end the
  /// process if there were no memory to register that.
  [[gnu::noinline]] static bool open() noexcept {
    static_assert(class_of(largest_bytes).index < size_classes);
    static pthread_key_t key;
    static const bool has_key = ::pthread_key_create(&key, close) == 0;
    std::unique_ptr<Lists> made(has_key ? new (std::nothrow) Lists() : nullptr);
    if (!made || ::pthread_setspecific(key, made.get()) != 0) return false;
    for (std::size_t index = 0; index < size_classes; ++index) {
      (*made)[index].vacancies = index <= class_of(1024).index ? most_small_blocks : most_large_blocks;
    }
    lists = made.release();
    return true;
  }

  static void close(void* /*lists*/) noexcept {
    const std::unique_ptr<Lists> closed(std::exchange(lists, nullptr));
    for (FreeList& list : *closed) {
      while (list.first != nullptr) ::operator delete(list.take());
    }
  }

  // This model spares a function call at each use. It takes some of the little room that `dlopen` has for such
  // variables, so the library's must stay few and small.
  [[gnu::tls_model("initial-exec")]] static inline thread_local Lists* lists = nullptr;
};

/// A base class whose objects are allocated from the `BlockCache`.
struct Recycled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the sized form is its pair.
  static void* operator new(std::size_t bytes) { return BlockCache::allocate(bytes); }
  static void operator delete(void* block, std::size_t bytes) noexcept { BlockCache::deallocate(block, bytes); }
};

/// The `BlockCache` as an allocator.
template <class T>
struct RecyclingAllocator {
  using value_type = T;

  RecyclingAllocator() noexcept = default;
  template <class Other>
  RecyclingAllocator(RecyclingAllocator<Other> /*other*/) noexcept {}

  // NOLINTBEGIN(bugprone-sizeof-expression): `T` may be a pointer.
  T* allocate(std::size_t count) { return static_cast<T*>(BlockCache::allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { BlockCache::deallocate(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)

  friend bool operator==(RecyclingAllocator, RecyclingAllocator) noexcept = default;
};

template <class T>
using RecycledVector = std::vector<T, RecyclingAllocator<T>>;

/// `std::make_shared`, from the `BlockCache`.
template <class T, class... Arguments>
std::shared_ptr<T> make_recycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(RecyclingAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace tutti
