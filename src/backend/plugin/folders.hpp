#pragma once

#include <string>
#include <vector>

namespace tutti::plugin {

/// Where to look for plug-ins, in order.
std::vector<std::string> folders();

}  // namespace tutti::plugin
