#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace tutti::rendezvous {

/// Shows rank 0's address in a file while the ranks gather, then removes the file.
/// What a crashed job left there is harmless, since nothing listens at its address.
class MeetingFile {
 public:
  /// Throws if another rank 0 is using the file, or if it holds something else. A folder stands for a file in it.
  MeetingFile(const std::string& path, const std::string& address);
  MeetingFile(const MeetingFile&) = delete;
  MeetingFile& operator=(const MeetingFile&) = delete;
  ~MeetingFile();

  /// The address that is there now, or nothing.
  static std::string read(const std::string& path);

 private:
  std::string path_;
  Descriptor file_;
};

}  // namespace tutti::rendezvous
