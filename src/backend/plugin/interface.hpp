#pragma once

#include <tutti/backend.hpp>

#include "backend/chunked/step.hpp"

/// What a plug-in gives libtutti. It uses none of libtutti's symbols, so that it also serves a program that is linked
/// statically. Its errors are any `std::exception`.
namespace tutti::plugin {

/// One lane's communicator in a library of non-blocking collectives. Its members are never called at once.
class Fabric {
 public:
  Fabric() = default;
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  virtual ~Fabric() = default;

  /// Whether its reduction of `bytes` gives what Tutti defines. It is asked once the fabric has connected.
  [[nodiscard]] virtual bool reduces(DType dtype, ReduceOp op, std::size_t bytes) const noexcept = 0;
  /// Whether the destructor may wait for a peer. It then runs on a thread of its own that nobody joins.
  [[nodiscard]] virtual bool closes_slowly() const noexcept { return false; }
  /// Why this thread may not call `start`, `test` and `progress`. Null if it may.
  [[nodiscard]] virtual const char* objection_to_thread() const noexcept { return nullptr; }

  /// Blocks until every rank has connected. It runs before the first step, on a thread of its own that nobody joins.
  virtual void connect(const BlockingAllGather& all_gather) = 0;
  /// Starts `step`, whose blocks stay valid until `test` has returned true.
  virtual void start(const chunked::Step& step) = 0;
  virtual bool test() = 0;
  /// Moves what the library may still hold of steps that have ended here.
  virtual void progress() = 0;
  /// The group has failed, so peers may have begun steps that this rank never will. Only the destructor follows.
  virtual void forsake() noexcept = 0;
};

struct Request {
  /// For `mpi`: the Fortran handle of the communicator that has the job. By default that is MPI_COMM_WORLD.
  std::optional<std::int64_t> communicator{};
};

struct Plugin {
  std::string version{};
  std::optional<BackendJob> job{};
  /// Must not block.
  std::function<std::unique_ptr<Fabric>(int rank, int size, int lane)> open{};
};

/// The name of each plug-in's entry point. Its number rises whenever a type in this file changes.
inline constexpr const char* entry_name = "tutti_plugin_2";

}  // namespace tutti::plugin

extern "C" [[gnu::visibility("default")]] void tutti_plugin_2(const tutti::plugin::Request& request,
                                                              tutti::plugin::Plugin& plugin);
