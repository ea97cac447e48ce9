#pragma once

// Collectives on a mesh. `root` is an index along `dim`. Matching, lifetime and failure are as for `Calls`, in the
// group of each dimension that takes part. The functional collectives take a mesh too.

#include <tutti/device_mesh.hpp>

namespace tutti {

/// `Calls::scatter` along one dimension. The parts are equal: `pad_tensor` makes shards so.
TUTTI_API Work mesh_scatter(const Output& output, const Inputs& input, const DeviceMesh& mesh, MeshDim dim = {},
                            int root = 0, const CallOptions& options = {});

/// `Calls::broadcast` along one dimension.
TUTTI_API Work mesh_broadcast(const Output& tensor, const DeviceMesh& mesh, MeshDim dim = {}, int root = 0,
                              const CallOptions& options = {});

/// Turns equal shards of the tensor's `gather_dim` into shards of its `shard_dim`, which need not be equal, with one
/// all-to-all along `dim`. The result is new and contiguous.
TUTTI_API AsyncTensor shard_dim_all_to_all(const Input& input, std::int64_t gather_dim, std::int64_t shard_dim,
                                           const DeviceMesh& mesh, MeshDim dim = {}, const CallOptions& options = {});

/// What `check_tensor_meta` compares.
enum class TensorMeta : std::uint8_t { dtype, dtype_and_shape };

/// Fails as `errc::mismatch`, on every rank of the mesh, unless their tensors are alike. It does not wait for elements.
TUTTI_API Work check_tensor_meta(const Input& tensor, const DeviceMesh& mesh,
                                 TensorMeta meta = TensorMeta::dtype_and_shape, const CallOptions& options = {});

}  // namespace tutti
