#pragma once

namespace tutti::cli {

struct DoctorOptions {
  double timeout_seconds = 30;  ///< The timeout of start-up, and of each check.
  bool json = false;
};

/// Runs one rank of `tutti doctor`, and returns its exit status.
int doctor(const DoctorOptions& options);

}  // namespace tutti::cli
