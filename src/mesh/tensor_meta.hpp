#pragma once

#include <tutti/mesh_collectives.hpp>

namespace tutti::mesh {

/// `check_tensor_meta`, under another name and with `advice` at the end of its error. `started` is as in `DimGroup`.
Work compare_meta(const Tensor& tensor, const DeviceMesh& mesh, TensorMeta meta, const char* name,
                  std::string_view advice, const CallOptions& options, std::vector<Work>& started);

}  // namespace tutti::mesh
