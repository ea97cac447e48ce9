// In place of what gpu.hpp declares, in a build without the CUDA Toolkit. No tensor can then be on a GPU.
#include "base/raise.hpp"
#include "cuda/gpu.hpp"

namespace tutti::cuda {
namespace {

[[noreturn]] void refuse() { raise(errc::unsupported, "this build of Tutti has no CUDA: see the Meson option `nccl`"); }

}  // namespace

// NOLINTBEGIN(readability-named-parameter, readability-convert-member-functions-to-static)
std::string runtime_version() { refuse(); }
int device_count() { refuse(); }
void check_stream(Stream) {}
void check_queue(Queue) { refuse(); }
void check_pointer(const void*, int) { refuse(); }
std::shared_ptr<void> allocate(std::size_t, Queue) { refuse(); }
bool is_pinned(const void*) { refuse(); }
std::shared_ptr<void> allocate_scratch(std::size_t, Queue) { refuse(); }
std::int64_t count_allocations(Queue) { refuse(); }
std::byte* allocate_pinned(std::size_t) { refuse(); }
void fill_with_zeros(void*, std::size_t, Queue) { refuse(); }
void copy_rows(const Rows&, Queue) { refuse(); }
Event::Event(Queue) { refuse(); }
bool Event::query() const { refuse(); }
void Event::stream_wait(Queue) const { refuse(); }
void Event::synchronize() const { refuse(); }
void adopt_thread(int) { refuse(); }
std::shared_ptr<const Queue> create_queue(int, std::optional<int>) { refuse(); }
void synchronize(Queue) { refuse(); }
// NOLINTEND(readability-named-parameter, readability-convert-member-functions-to-static)

}  // namespace tutti::cuda
