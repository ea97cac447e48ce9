#include "cuda/host_copier.hpp"

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

namespace tutti::cuda {
namespace {

constexpr std::size_t buffer_bytes = std::size_t{1} << 20U;

void copy_on_host(const Rows& rows) noexcept {
  for (std::size_t row = 0; row < rows.height; ++row) {
    std::memcpy(rows.to + (row * rows.to_pitch), rows.from + (row * rows.from_pitch), rows.width);
  }
}

}  // namespace

HostCopier::HostCopier(int device)
    : queue_(create_queue(device)),
      buffers_{Buffer{.data = allocate_pinned(buffer_bytes)}, Buffer{.data = allocate_pinned(buffer_bytes)}} {}

void HostCopier::add(const Rows& rows, bool is_upload) {
  if (is_pinned(is_upload ? rows.from : rows.to)) return copy_rows(rows, *queue_);
  const std::size_t width = std::min(rows.width, buffer_bytes);
  const std::size_t height = buffer_bytes / width;
  for (std::size_t row = 0; row < rows.height; row += height) {
    for (std::size_t column = 0; column < rows.width; column += width) {
      Rows piece = rows;
      piece.to += (row * rows.to_pitch) + column;
      piece.from += (row * rows.from_pitch) + column;
      piece.width = std::min(width, rows.width - column);
      piece.height = std::min(height, rows.height - row);
      add_piece(piece, is_upload);
    }
  }
}

/// `rows` must fit in a buffer.
void HostCopier::add_piece(Rows rows, bool is_upload) {
  const std::size_t bytes = rows.width * rows.height;
  if (buffers_[current_].used + bytes > buffer_bytes) switch_buffers();
  Buffer& buffer = buffers_[current_];
  Rows packing = rows;
  Rows unpacking = rows;
  unpacking.from = packing.to = buffer.data + std::exchange(buffer.used, buffer.used + bytes);
  unpacking.from_pitch = packing.to_pitch = rows.width;
  if (is_upload) {
    copy_on_host(packing);
    copy_rows(unpacking, *queue_);
  } else {
    copy_rows(packing, *queue_);
    buffer.downloads.push_back(unpacking);
  }
}

/// Leaves the current buffer to the GPU, and empties the other to take its place.
void HostCopier::switch_buffers() {
  if (Buffer& full = buffers_[current_]; full.used > 0) full.end.emplace(*queue_);
  current_ = 1 - current_;
  Buffer& buffer = buffers_[current_];
  if (buffer.end) buffer.end->synchronize();
  std::ranges::for_each(buffer.downloads, copy_on_host);
  buffer.clear();
}

void HostCopier::finish() {
  switch_buffers();
  switch_buffers();
  synchronize(*queue_);
}

void HostCopier::reset() noexcept {
  for (Buffer& buffer : buffers_) buffer.clear();
  try {
    synchronize(*queue_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the context has gone, and copies nothing more.
  }
}

}  // namespace tutti::cuda
