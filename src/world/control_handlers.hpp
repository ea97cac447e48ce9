#pragma once

#include "world/group_table.hpp"

namespace tutti::runtime {

/// The handlers with which a world listens to its control plane. They run on the control thread, and post most of their
/// work to the world. All three arguments must outlive that thread.
control::Handlers make_control_handlers(WorldServices& world, GroupTable& groups, control::ControlPlane& control);

}  // namespace tutti::runtime
