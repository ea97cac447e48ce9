#pragma once

#include <tutti/group.hpp>

#include <memory_resource>

namespace tutti {

/// Gives `std::pmr` containers the memory of `Group::zeros`, which the other ranks of this host read where it lies. A
/// long call on such a container then copies its data once, and not twice.
///
/// A block of 8 KiB or more costs a few system calls, so keep containers and reuse them. A smaller one is from the
/// heap. Any thread may use the resource. It must outlive its containers, and may outlive its group.
class TUTTI_API SharedMemoryResource final : public std::pmr::memory_resource {
 public:
  /// The memory serves every group of the world that `group` belongs to.
  explicit SharedMemoryResource(const Group& group);
  SharedMemoryResource(const SharedMemoryResource&) = delete;
  SharedMemoryResource& operator=(const SharedMemoryResource&) = delete;
  ~SharedMemoryResource() override;

 private:
  struct TUTTI_HIDDEN State;

  /// Throws `std::bad_alloc` if there is no memory.
  void* do_allocate(std::size_t bytes, std::size_t alignment) override;
  void do_deallocate(void* block, std::size_t bytes, std::size_t alignment) override;
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::unique_ptr<State> state_;
};

}  // namespace tutti
