#pragma once

#include <array>
#include <vector>

#include "cuda/gpu.hpp"

namespace tutti::cuda {

/// Copies between ordinary host memory and a GPU through two pinned buffers, so that the host works on one while the
/// GPU works on the other. It blocks, and belongs to one adopted thread.
class HostCopier {
 public:
  explicit HostCopier(int device);

  /// Starts a copy from the host if `is_upload`, and else to it.
  void add(const Rows& rows, bool is_upload);
  /// Blocks until what has been added is done.
  void finish();
  /// Forgets what has been added, after a failure.
  void reset() noexcept;

 private:
  struct Buffer {
    void clear() noexcept {
      used = 0;
      downloads.clear();
      end.reset();
    }

    std::byte* data = nullptr;
    std::size_t used = 0;
    std::vector<Rows> downloads{};  // From this buffer to their places, once the GPU has filled it.
    std::optional<Event> end{};
  };

  void add_piece(Rows rows, bool is_upload);
  void switch_buffers();

  std::shared_ptr<const Queue> queue_;
  std::array<Buffer, 2> buffers_;
  std::size_t current_ = 0;  // The buffer that is being filled.
};

}  // namespace tutti::cuda
