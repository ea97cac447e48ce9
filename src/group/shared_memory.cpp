#include <tutti/shared_memory.hpp>

#include <unistd.h>

#include "base/shortage.hpp"
#include "group/access.hpp"
#include "native/thresholds.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

using transport::shm::Arena;

/// Null in a fake world, and once the world has closed.
std::shared_ptr<Arena> arena_of(const Group& group) {
  const detail::GroupCore& core = Access::core_of(group);
  const runtime::Scheduler::Lock lock(*core.scheduler);
  transport::Network* network = core.world.network();
  return network != nullptr ? network->arena().shared_from_this() : nullptr;
}

/// Null if the memory must be private. What is too small for peers to map would only waste two pages and a mapping.
std::shared_ptr<void> allocate_shared_memory(Arena* arena, std::size_t bytes) {
  return arena != nullptr && bytes >= native::min_mapped_bytes ? arena->allocate(bytes) : nullptr;
}

}  // namespace

Tensor Group::zeros(const Shape& shape, DType dtype) const {
  const std::size_t bytes = checked_numel(shape, dtype) * size_of(dtype);
  const std::shared_ptr<Arena> arena = arena_of(*this);
  const std::shared_ptr<void> memory = reporting_shortage([&] { return allocate_shared_memory(arena.get(), bytes); });
  return memory ? Tensor::adopt(memory, memory.get(), shape, dtype) : Tensor::zeros(shape, dtype);
}

struct SharedMemoryResource::State {
  std::shared_ptr<Arena> arena;
  pid_t process = ::getpid();  // A forked child has no arena.
  std::mutex mutex;
  std::unordered_map<void*, std::shared_ptr<void>> blocks;  // The shared ones.
};

SharedMemoryResource::SharedMemoryResource(const Group& group)
    : state_(reporting_shortage([] { return std::make_unique<State>(); })) {
  state_->arena = arena_of(group);
}

SharedMemoryResource::~SharedMemoryResource() = default;

void* SharedMemoryResource::do_allocate(std::size_t bytes, std::size_t alignment) {
  std::shared_ptr<void> block;
  try {
    if (bytes >= native::min_mapped_bytes && alignment <= transport::shm::page_bytes() &&
        ::getpid() == state_->process) {
      block = allocate_shared_memory(state_->arena.get(), bytes);
    }
  } catch (const Error&) {
    throw std::bad_alloc();
  }
  if (!block) return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  const std::lock_guard lock(state_->mutex);
  return state_->blocks.emplace(block.get(), block).first->first;
}

void SharedMemoryResource::do_deallocate(void* block, std::size_t bytes, std::size_t alignment) {
  if (bytes < native::min_mapped_bytes) return std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
  std::unique_lock lock(state_->mutex, std::try_to_lock);
  // In a forked child, a thread that is gone may hold the lock for good. The block is then left allocated.
  if (!lock && ::getpid() != state_->process) return;
  if (!lock) lock.lock();
  const auto shared = state_->blocks.extract(block);
  lock.unlock();
  if (!shared) std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
}

}  // namespace tutti
