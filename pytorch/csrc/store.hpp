#pragma once

#include <tutti/store_backend.hpp>

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace tutti::pytorch {

/// The store in which the ranks of a group meet, given the one that PyTorch has for the group.
///
/// If PyTorch made the default group's store from the job's settings, that is the bare store beneath it. A C++ program
/// with the same settings looks there too.
std::shared_ptr<StoreBackend> rendezvous_store(const c10::intrusive_ptr<c10d::Store>& store, bool is_default);

}  // namespace tutti::pytorch
