#pragma once

#include <tutti/cost_model.hpp>
#include <tutti/device_mesh.hpp>

namespace tutti {

class AsyncDistTensor;

/// A tensor that lies on a mesh, as this rank's part of it and a `DistSpec`. Copies share the elements. It has no
/// arithmetic: compute on `to_local()`, and say what the result is with `from_local`.
///
/// The part may still be on its way, and no member waits for it. A call that communicates starts all of its steps at
/// once, and each is a collective in one dimension's group: matching, lifetime and failure are as for `Calls`.
/// A rank outside the mesh takes no part, and has a tensor of shape {0}.
class TUTTI_API DistTensor {
 public:
  /// No tensor, on no mesh.
  DistTensor() = default;

  /// Spreads the `tensor` of the rank that is number `source` in `mesh.ranks()`; of the others', only the shape and
  /// dtype matter. With `std::nullopt` each rank takes its part from its own, and nothing is sent. The part is new.
  static AsyncDistTensor distribute(const Input& tensor, const DeviceMesh& mesh, const Placements& placements,
                                    std::optional<int> source = 0, const CallOptions& options = {});

  /// A tensor of zeros on the CPU, of which this rank allocates only its part. Nothing is sent.
  static DistTensor zeros(const Shape& shape, DType dtype, const DeviceMesh& mesh, const Placements& placements);

  /// Takes `local` itself as this rank's part of a tensor of `shape`, and throws if it is not of that part's shape.
  /// Nothing is sent.
  static DistTensor from_local(const Input& local, const DeviceMesh& mesh, const Placements& placements,
                               const Shape& shape);

  /// `from_local` for equal shards, from which the shape follows. It is a collective, which fails as
  /// `errc::mismatch` unless every rank's part has the same shape and dtype. Replicated values are not compared.
  static AsyncDistTensor from_local(const Input& local, const DeviceMesh& mesh, const Placements& placements,
                                    const CallOptions& options = {});

  /// Where it lies, and how.
  [[nodiscard]] const DeviceMesh& mesh() const noexcept { return mesh_; }
  [[nodiscard]] const DistSpec& spec() const noexcept { return spec_; }
  /// The spec's shape, dtype and placements.
  [[nodiscard]] const Shape& shape() const noexcept { return spec_.shape(); }
  [[nodiscard]] DType dtype() const noexcept { return spec_.dtype(); }
  [[nodiscard]] const Placements& placements() const noexcept { return spec_.placements(); }

  /// This rank's part, not a copy.
  [[nodiscard]] AsyncTensor to_local() const { return local_; }

  /// The whole tensor, on every rank: the part after a `redistribute` to `Replicate`.
  AsyncTensor full_tensor(const CallOptions& options = {}) const;

  /// `full_tensor` into `output`, a tensor or a range with that many elements. It allocates no tensor of the whole's
  /// size, unless some placement is `Partial`. Outside the mesh, `output` is not used.
  template <std::convertible_to<Output> Buffer>
  Work full_tensor(Buffer&& output, const CallOptions& options = {}) const {
    return gather_into(Output(std::forward<Buffer>(output)), options);
  }

  /// The same tensor on another `mesh`, which may have other ranks but must be made from the same group. It is a
  /// collective of all that group. Each element goes once to each rank that needs it and lacks it. Neither these
  /// `placements` nor the present ones may be `Partial`. The part is new and contiguous.
  AsyncDistTensor reshard(const DeviceMesh& mesh, const Placements& placements, const CallOptions& options = {}) const;

  /// The same tensor with other placements, by the plan that is cheapest for `assumed_topology(mesh().shape())`.
  /// Only `Replicate` can become a `Partial`. The part is new and contiguous, unless it stays as it is.
  AsyncDistTensor redistribute(const Placements& placements, const CallOptions& options = {}) const;

  /// `redistribute` by `plan`, which must be for this spec and shape of mesh, and the same on every rank.
  AsyncDistTensor redistribute(const RedistributePlan& plan, const CallOptions& options = {}) const;

 private:
  DistTensor(DeviceMesh mesh, DistSpec spec, AsyncTensor local);
  Work gather_into(const Output& output, const CallOptions& options) const;

  DeviceMesh mesh_;
  DistSpec spec_;
  AsyncTensor local_;
};

/// A `DistTensor` that can be awaited, which gives it back once this rank's part is there. It need not be: it can be
/// used, or kept as a plain `DistTensor`, at once.
class AsyncDistTensor : public Async<DistTensor>, public DistTensor {
 public:
  AsyncDistTensor(const DistTensor& tensor = {})
      : Async({tensor.to_local().future().handle, std::make_shared<detail::Slot<DistTensor>>(tensor)}),
        DistTensor(tensor) {}
};

/// "DistTensor(f32 [8, 4] as [Shard(0)] on DeviceMesh(dp=2; ranks 0, 1))". It does not wait.
TUTTI_API std::string to_string(const DistTensor& tensor);

}  // namespace tutti

template <>
struct fmt::formatter<tutti::DistTensor> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::AsyncDistTensor> : tutti::detail::Formatter {};
