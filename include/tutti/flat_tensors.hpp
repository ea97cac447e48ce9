#pragma once

#include <tutti/tensor.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

namespace tutti {

/// The elements of zero or more tensors of one dtype, laid end to end, each in row-major order. This is how a backend
/// sees a buffer, whatever its strides. It keeps the tensors' owners alive, and does not enforce read-only.
///
/// A range is `count` elements from element `first`. It must lie within `count()`, which is not checked.
class TUTTI_API FlatTensors {
 public:
  /// No elements.
  FlatTensors() noexcept = default;

  /// Allocates nothing if `tensor` is contiguous.
  explicit FlatTensors(const Tensor& tensor) { hold(tensor); }

  FlatTensors(const FlatTensors&) = default;
  FlatTensors& operator=(const FlatTensors&) = default;
  ~FlatTensors() = default;

  /// Moving leaves `other` without elements.
  FlatTensors(FlatTensors&& other) noexcept { *this = std::move(other); }
  FlatTensors& operator=(FlatTensors&& other) noexcept {
    owner_ = std::move(other.owner_);
    data_ = std::exchange(other.data_, nullptr);
    count_ = std::exchange(other.count_, 0);
    dtype_ = other.dtype_;
    element_bytes_ = other.element_bytes_;
    borrowed_ = std::exchange(other.borrowed_, false);
    scattered_ = std::exchange(other.scattered_, false);
    return *this;
  }

  /// Adds elements at the end; copies made earlier do not change. Throws `errc::invalid_argument` if both sides have
  /// elements and their dtypes differ.
  void append(const Tensor& tensor) { count_ == 0 && !scattered_ ? hold(tensor) : append(FlatTensors(tensor)); }
  void append(const FlatTensors& other);

  /// Lets go of every tensor.
  void clear() noexcept {
    owner_.reset();
    count_ = 0;
    borrowed_ = scattered_ = false;
  }

  /// The number of elements.
  [[nodiscard]] std::int64_t count() const noexcept { return count_; }

  /// Whether any element is in borrowed memory.
  [[nodiscard]] bool is_borrowed() const noexcept { return borrowed_; }

  /// The address of a range that is contiguous in memory, or else null. An empty range may give either.
  [[nodiscard]] std::byte* dense(std::int64_t first, std::int64_t count) const noexcept {
    return scattered_ ? find_dense(first, count) : data_ + (first * element_bytes_);
  }

  /// Packs a range into `to`, which must not overlap it.
  void read(std::int64_t first, std::int64_t count, std::byte* to) const noexcept {
    if (scattered_) {
      gather(first, count, to);
    } else if (count != 0) {
      std::memcpy(to, data_ + (first * element_bytes_), static_cast<std::size_t>(count * element_bytes_));
    }
  }

  /// Unpacks `from` into a range, which it must not overlap. The gaps between the elements are not touched.
  void write(std::int64_t first, std::int64_t count, const std::byte* from) const noexcept {
    if (scattered_) {
      scatter(first, count, from);
    } else if (count != 0) {
      std::memcpy(data_ + (first * element_bytes_), from, static_cast<std::size_t>(count * element_bytes_));
    }
  }

  /// False if the two surely share no memory. Each tensor counts from its lowest address to its highest, gaps too.
  [[nodiscard]] bool may_overlap(const FlatTensors& other) const {
    if (count_ == 0 || other.count_ == 0) return false;
    if (scattered_ || other.scattered_) return pieces_overlap(other);
    const auto mine = reinterpret_cast<std::uintptr_t>(data_);
    const auto theirs = reinterpret_cast<std::uintptr_t>(other.data_);
    return mine < theirs + other.dense_bytes() && theirs < mine + dense_bytes();
  }

  /// A contiguous copy in new storage.
  [[nodiscard]] FlatTensors clone() const;

 private:
  class TUTTI_HIDDEN Pieces;

  void hold(const Tensor& tensor) {
    owner_ = tensor.owner();
    data_ = static_cast<std::byte*>(const_cast<void*>(tensor.data()));
    count_ = tensor.numel();
    dtype_ = tensor.dtype();
    element_bytes_ = static_cast<std::uint8_t>(size_of(tensor.dtype()));
    borrowed_ = tensor.is_borrowed() && tensor.numel() != 0;
    if (!tensor.is_contiguous()) [[unlikely]] {
      hold_strided(tensor);
    }
  }

  [[nodiscard]] std::size_t dense_bytes() const noexcept { return static_cast<std::size_t>(count_ * element_bytes_); }
  [[nodiscard]] const Pieces& pieces() const noexcept;
  void hold_strided(const Tensor& tensor);
  [[nodiscard]] std::byte* find_dense(std::int64_t first, std::int64_t count) const noexcept;
  void gather(std::int64_t first, std::int64_t count, std::byte* to) const noexcept;
  void scatter(std::int64_t first, std::int64_t count, const std::byte* from) const noexcept;
  [[nodiscard]] bool pieces_overlap(const FlatTensors& other) const;

  std::shared_ptr<void> owner_;  // If `scattered_`, the Pieces, which hold the tensors' owners.
  std::byte* data_ = nullptr;    // Unused if `scattered_`.
  std::int64_t count_ = 0;
  DType dtype_ = DType::f32;
  std::uint8_t element_bytes_ = sizeof(float);
  bool borrowed_ = false;
  bool scattered_ = false;
};

}  // namespace tutti
