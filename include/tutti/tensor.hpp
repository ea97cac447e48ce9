#pragma once

#include <tutti/device.hpp>
#include <tutti/dtype.hpp>
#include <tutti/error.hpp>
#include <tutti/shape.hpp>
#include <tutti/structs.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace tutti {

/// A strided view of elements. Copies and views share the storage, and the last of them frees it.
///
/// As with `std::span`, a `const Tensor` can still write its elements; one made from const memory is *read-only*.
/// A negative `dim` counts from the end. A bad argument throws `errc::invalid_argument`, and a failed allocation
/// `errc::exhausted`.
class TUTTI_API Tensor {
 public:
  /// A call that would have to make more views than this throws `errc::exhausted`.
  static constexpr std::int64_t max_views = std::int64_t{1} << 22;

  /// No elements: shape {0}, `f32`.
  Tensor() noexcept = default;

  /// New storage, aligned to 64 bytes and zeroed. A large one takes up memory only as it is touched.
  static Tensor zeros(const Shape& shape, DType dtype);

  /// A new tensor on the CPU, with unspecified contents.
  static Tensor empty(const Shape& shape, DType dtype);

  /// `zeros` and `empty` on any device. On a GPU the tensor *belongs* to `stream`, which must outlive it: it is
  /// allocated and freed in that stream's order, and each call on it starts after the work that is then on that stream.
  static Tensor zeros(const Shape& shape, DType dtype, Device device, Stream stream = {});
  static Tensor empty(const Shape& shape, DType dtype, Device device, Stream stream = {});

  /// `zeros` and `empty` with this tensor's dtype, device and stream.
  [[nodiscard]] Tensor new_zeros(const Shape& shape) const { return zeros(shape, dtype_, device_, stream_); }
  [[nodiscard]] Tensor new_empty(const Shape& shape) const { return empty(shape, dtype_, device_, stream_); }

  /// A one-dimensional copy of `range`, in new storage.
  template <ElementRange Range>
  static Tensor copy_of(const Range& range) {
    return borrow(range).clone();
  }

  /// A one-dimensional view of `range`, whose elements must outlive it and its views. Read-only if they are const.
  template <ElementRange Range>
    requires std::ranges::borrowed_range<Range>
  static Tensor borrow(Range&& range) noexcept {
    return Tensor(std::ranges::data(range), static_cast<std::int64_t>(std::ranges::size(range)));
  }

  /// `copy_of` and `borrow` for structs: a `u8` tensor with a row for each.
  template <StructRange Range>
  static Tensor copy_of(const Range& range) {
    return borrow(range).clone();
  }
  template <StructRange Range>
    requires std::ranges::borrowed_range<Range>
  static Tensor borrow(Range&& range) {
    const Shape shape{std::ranges::size(range), sizeof(std::ranges::range_value_t<Range>)};
    return borrow(std::ranges::data(range), shape, DType::u8);
  }

  /// Borrows a range, in this shape.
  template <ElementRange Range>
    requires std::ranges::borrowed_range<Range>
  static Tensor borrow(Range&& range, const Shape& shape) {
    return borrow(std::forward<Range>(range)).reshape(shape);
  }

  /// A view of raw memory, which must be aligned for `dtype` and outlive it. Row-major unless `strides` are given.
  static Tensor borrow(void* data, const Shape& shape, DType dtype);
  static Tensor borrow(void* data, const Shape& shape, DType dtype, const Strides& strides);

  /// Borrows contiguous memory, read-only.
  static Tensor borrow(const void* data, const Shape& shape, DType dtype);
  static Tensor borrow(const void* data, const Shape& shape, DType dtype, const Strides& strides);

  /// A view of raw memory that `owner` keeps alive. With an empty `owner`, this is `borrow`.
  static Tensor adopt(std::shared_ptr<void> owner, void* data, const Shape& shape, DType dtype);
  static Tensor adopt(std::shared_ptr<void> owner, void* data, const Shape& shape, DType dtype, const Strides& strides);

  /// `borrow` and `adopt` on any device. A CUDA pointer is checked to be one.
  static Tensor borrow(void* data, const Shape& shape, DType dtype, Device device, Stream stream = {});
  static Tensor adopt(std::shared_ptr<void> owner, void* data, const Shape& shape, DType dtype, const Strides& strides,
                      Device device, Stream stream = {});

  /// Every view has the same dtype and device.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] Device device() const noexcept { return device_; }
  /// The stream that the tensor belongs to. Null on the CPU.
  [[nodiscard]] Stream stream() const noexcept { return stream_; }
  /// The shape and the strides have an entry per dimension, and are valid while this object is. Strides are in
  /// elements.
  [[nodiscard]] const Shape& shape() const noexcept { return shape_; }
  [[nodiscard]] const Strides& strides() const noexcept { return strides_; }
  /// The number of dimensions.
  [[nodiscard]] int ndim() const noexcept { return static_cast<int>(shape_.size()); }
  /// The length of one dimension.
  [[nodiscard]] std::int64_t size(std::int64_t dim) const;
  /// The number of elements.
  [[nodiscard]] std::int64_t numel() const noexcept { return numel_; }
  /// The bytes in the elements, without any gaps between them.
  [[nodiscard]] std::int64_t nbytes() const noexcept { return numel_ * static_cast<std::int64_t>(size_of(dtype_)); }
  /// Whether the elements lie in row-major order without gaps.
  [[nodiscard]] bool is_contiguous() const noexcept { return contiguous_; }
  /// Whether the caller, and not this tensor, keeps the memory alive.
  [[nodiscard]] bool is_borrowed() const noexcept { return borrowed_; }
  /// Whether it views const memory. Such a tensor can only be the input of a call.
  [[nodiscard]] bool is_read_only() const noexcept { return read_only_; }
  /// What keeps the memory alive. Null if it is borrowed.
  [[nodiscard]] const std::shared_ptr<void>& owner() const noexcept { return owner_; }

  /// The element whose indices are all zero. On a GPU this is a device pointer, and `span`, `at` and `to_vector` throw.
  [[nodiscard]] const void* data() const noexcept { return data_; }

  /// The address of the first element, for writing. Throws if the tensor is read-only.
  [[nodiscard]] void* mutable_data() const {
    if (read_only_) reject_write();
    return data_;
  }

  /// The elements of a contiguous tensor. `T` must match the dtype, and be const if the tensor is read-only.
  template <Element T>
  [[nodiscard]] std::span<T> span() const {
    check_access<T>();
    if (!contiguous_) reject_span();
    return {reinterpret_cast<T*>(data_), static_cast<std::size_t>(numel_)};
  }

  /// One element, given an index in [0, size) for each dimension. `T` is as for `span`.
  template <Element T, std::integral... Indices>
  [[nodiscard]] T& at(Indices... indices) const {
    check_access<T>();
    return *reinterpret_cast<T*>(address_of(Shape(indices...)));
  }

  /// A copy of the elements, in row-major order. `T` must match the dtype.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    check_access<const T>();
    // Memory from elsewhere may hold any byte where a bool is expected.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;
    const Tensor dense = contiguous();
    const auto* first = static_cast<const Stored*>(dense.data());
    return std::vector<T>(first, first + numel_);
  }

  /// `span` and `to_vector` for a `u8` tensor whose last dimension is the bytes of a struct.
  template <Struct T>
  [[nodiscard]] std::span<T> span() const {
    check_access<std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>>();
    check_structs(sizeof(T), alignof(T));
    return {reinterpret_cast<T*>(data_), static_cast<std::size_t>(numel_) / sizeof(T)};
  }
  template <Struct T>
  [[nodiscard]] std::vector<T> to_vector() const {
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(data_) % alignof(T) == 0;
    const Tensor dense = is_aligned ? contiguous() : clone();
    const std::span<const T> structs = dense.span<const T>();
    return {structs.begin(), structs.end()};
  }

  /// A view of the same elements, in the same order, as `shape`, of which one size may be -1 to have it inferred.
  /// Like PyTorch's `view` it never copies, and throws if no strides can express the result.
  [[nodiscard]] Tensor reshape(const Shape& shape) const;

  /// A view of `length` entries of `dim` from `start`, which counts from the end if it is negative.
  [[nodiscard]] Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;

  /// A view of one entry of `dim`, without that dimension. A negative `index` counts from the end.
  [[nodiscard]] Tensor select(std::int64_t dim, std::int64_t index) const;

  /// A view with two dimensions exchanged.
  [[nodiscard]] Tensor transpose(std::int64_t a, std::int64_t b) const;

  /// A view whose dimension `i` is this tensor's dimension `order[i]`.
  [[nodiscard]] Tensor permute(const Shape& order) const;

  /// A view with a new dimension of size 1, which is the result's `dim`.
  [[nodiscard]] Tensor unsqueeze(std::int64_t dim) const;

  /// A view that repeats dimensions of size 1, and new leading ones, to fill `shape`. A size of -1 is left as it is.
  [[nodiscard]] Tensor expand(const Shape& shape) const;

  /// Any view that stays between this one's lowest and highest address. It starts `offset` elements after `data()`.
  [[nodiscard]] Tensor as_strided(const Shape& shape, const Strides& strides, std::int64_t offset = 0) const;

  /// Views of `ceil(size(dim) / count)` entries each, the last perhaps shorter. As in PyTorch, there may be fewer
  /// than `count` of them, and an empty dimension gives `count` empty ones. There are at most `max_views`.
  [[nodiscard]] std::vector<Tensor> chunk(std::int64_t count, std::int64_t dim = 0) const;

  /// Consecutive views of `sizes` entries, which must add up to `size(dim)`. There are at most `max_views`.
  [[nodiscard]] std::vector<Tensor> split(std::span<const std::int64_t> sizes, std::int64_t dim = 0) const;

  /// A view through which the elements cannot be written.
  [[nodiscard]] Tensor as_read_only() const noexcept {
    Tensor tensor = *this;
    tensor.read_only_ = true;
    return tensor;
  }

  /// A view of a GPU tensor that belongs to another stream. It orders nothing, and is still freed on the first.
  [[nodiscard]] Tensor on_stream(Stream stream) const;

  /// A contiguous, writable copy in new storage. On a GPU, this and `copy_from` only enqueue the copy on the stream.
  [[nodiscard]] Tensor clone() const;

  /// This tensor if it is contiguous, or else `clone()`.
  [[nodiscard]] Tensor contiguous() const;

  /// Overwrites the elements with those of `source`, which has the same shape and dtype and may overlap them.
  /// Throws if this tensor is read-only, or reaches one element by two indices. Between the host and a GPU, use
  /// `cuda::copy`.
  void copy_from(const Tensor& source) const;

 private:
  template <class T>
  Tensor(T* elements, std::int64_t count) noexcept
      : data_(const_cast<std::byte*>(reinterpret_cast<const volatile std::byte*>(elements))),
        numel_(count),
        dtype_(dtype_of<T>),
        borrowed_(true),
        read_only_(std::is_const_v<T>),
        shape_(count) {}

  /// A row-major tensor on the CPU, whose arguments have been checked.
  Tensor(std::shared_ptr<void>&& owner, void* data, const Shape& shape, std::int64_t count, DType dtype) noexcept;
  static Tensor allocate(const Shape& shape, DType dtype, bool is_zeroed);

  /// The same storage with another geometry, which the caller has checked to be within it.
  [[nodiscard]] Tensor view(const Shape& shape, const Strides& strides, std::int64_t offset = 0) const;
  void set_geometry(const Shape& shape, const Strides& strides);
  [[nodiscard]] std::byte* address_of(const Shape& indices) const;

  template <class T>
  void check_access() const {
    if (device_.type != DeviceType::cpu) reject_device();
    if (dtype_of<T> != dtype_) reject_type(dtype_of<T>);
    if (!std::is_const_v<T> && read_only_) reject_write();
  }
  void check_structs(std::size_t bytes, std::size_t alignment) const;
  [[noreturn]] void reject_type(DType asked) const;
  [[noreturn]] void reject_device() const;
  [[noreturn]] void reject_write() const;
  [[noreturn]] void reject_span() const;

  std::shared_ptr<void> owner_;
  std::byte* data_ = nullptr;
  std::int64_t numel_ = 0;
  Stream stream_ = nullptr;
  Device device_;
  DType dtype_ = DType::f32;
  bool contiguous_ = true;
  bool borrowed_ = false;
  bool read_only_ = false;
  Shape shape_{0};
  Strides strides_{1};
};

/// The elements in nested brackets, then the dtype: `tensor([[1, 2], [3, 4]], dtype=i32)`. Past 200 elements, only
/// the ends of each long dimension appear. The shape is added when the brackets do not show it. A GPU tensor has its
/// device in place of its elements.
TUTTI_API std::string to_string(const Tensor& tensor);

}  // namespace tutti
