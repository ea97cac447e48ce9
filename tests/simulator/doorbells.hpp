#pragma once

namespace tutti::simulator {

/// Whether the `Doorbell` with this descriptor would be readable.
bool is_rung(int fd) noexcept;

}  // namespace tutti::simulator
