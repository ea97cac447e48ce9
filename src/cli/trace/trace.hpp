#pragma once

#include <string>
#include <vector>

namespace tutti::cli {

struct TraceOptions {
  std::vector<std::string> paths;  ///< Dumps, or folders of them.
  std::string timeline;            ///< A file to write, unless it is empty.
  bool json = false;
};

/// `tutti trace`: prints what the dumps show. Throws if there is none to read.
void explain_dumps(const TraceOptions& options);

}  // namespace tutti::cli
