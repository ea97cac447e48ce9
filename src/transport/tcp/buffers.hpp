#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <vector>

#include "transport/channel.hpp"

namespace tutti::transport::tcp {

/// Memory that starts on a cache line, and costs no pages until it is written.
class Block {
 public:
  Block() noexcept = default;
  explicit Block(std::size_t bytes) : data_(static_cast<std::byte*>(::operator new(bytes, alignment))), bytes_(bytes) {}

  [[nodiscard]] std::byte* data() const noexcept { return data_.get(); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_; }

 private:
  static constexpr std::align_val_t alignment{64};
  struct Free {
    void operator()(std::byte* data) const noexcept { ::operator delete(data, alignment); }
  };

  std::unique_ptr<std::byte, Free> data_;
  std::size_t bytes_ = 0;
};

/// Buffers for long payloads, shared by a rank's channels. The buffer that was given back last, and so is warmest, is
/// taken first.
class Buffers {
 public:
  explicit Buffers(std::size_t bytes_each) : bytes_each_(bytes_each), discarded_(bytes_each) {}

  /// The longest payload that a frame may have.
  [[nodiscard]] std::size_t bytes_each() const noexcept { return bytes_each_; }
  [[nodiscard]] std::byte* data(int buffer) const noexcept {
    return is_garbage(buffer) ? discarded_.data() : blocks_[buffer].data();
  }

  /// Returns a buffer's id. For want of memory that is `lost_payload`, one buffer that every such caller shares.
  int take() noexcept {
    try {
      return idle_.empty() ? make() : pop(idle_);
    } catch (const std::bad_alloc&) {
      return lost_payload;
    }
  }

  void give_back(int buffer) noexcept {
    if (is_garbage(buffer)) return;
    if (idle_.size() * bytes_each_ < max_idle_bytes) return idle_.push_back(buffer);
    blocks_[buffer] = Block();
    freed_.push_back(buffer);
  }

 private:
  static constexpr std::size_t max_idle_bytes = 8 << 20;

  static int pop(std::vector<int>& buffers) noexcept {
    const int last = buffers.back();
    buffers.pop_back();
    return last;
  }

  int make() {
    if (freed_.empty()) {
      blocks_.emplace_back();
      // So that `give_back` need not allocate.
      idle_.reserve(blocks_.capacity());
      freed_.reserve(blocks_.capacity());
      freed_.push_back(static_cast<int>(blocks_.size()) - 1);
    }
    blocks_[freed_.back()] = Block(bytes_each_);
    return pop(freed_);
  }

  std::size_t bytes_each_;
  Block discarded_;
  std::vector<Block> blocks_;
  std::vector<int> idle_;
  std::vector<int> freed_;
};

}  // namespace tutti::transport::tcp
