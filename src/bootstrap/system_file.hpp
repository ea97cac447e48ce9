#pragma once

#include <string>

namespace tutti::bootstrap {

/// The text of a short file in /proc or /sys, without surrounding white space. Empty if it cannot be read. It throws
/// `exhausted` if a shortage is the cause, since ranks that read differently may never meet.
std::string read_system_file(const std::string& path);

/// Names the running kernel, which the containers of one machine share. Empty without /proc.
inline std::string boot_id() { return read_system_file("/proc/sys/kernel/random/boot_id"); }

}  // namespace tutti::bootstrap
