#pragma once

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "rendezvous/job.hpp"

namespace tutti::rendezvous {

/// What a rank gives to each of the others.
struct Card {
  std::string text;
  std::vector<int> fds;
};

/// Another rank's card, and a stream to that rank.
struct Acquaintance {
  Descriptor socket;
  std::string text;
  std::vector<Descriptor> fds;
};

/// Introduces every rank of a job on one host to every other, in whatever order they start. Blocks.
/// The result is indexed by rank, and empty at the caller's own. A failure that rank 0 sees reaches all who came.
std::vector<Acquaintance> meet(const Job& job, const Card& card, const Patience& patience);

}  // namespace tutti::rendezvous
