#pragma once

#include <tutti/device_mesh.hpp>
#include <tutti/placement.hpp>

#include "group/call_builder.hpp"

namespace tutti::mesh {

/// How a tensor lies on the ranks of a group.
struct Distribution {
  const DeviceMesh& mesh;
  const DistSpec& spec;
};

/// Describes the `all_to_all`, in the meshes' group, that moves a tensor of which this rank has `local`. Returns the
/// new tensor that it fills with this rank's part.
Tensor describe_resharding(CallBuilder& builder, const Distribution& from, const Distribution& to,
                           const AsyncTensor& local);

}  // namespace tutti::mesh
