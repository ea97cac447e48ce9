#include "backend/plugin/fabric_backend.hpp"

#include <fmt/format.h>

#include <atomic>

#include "backend/chunked/chunked_calls.hpp"
#include "backend/staging_backend.hpp"
#include "base/error_context.hpp"
#include "base/thread.hpp"
#include "kernels/float_mode.hpp"

namespace tutti::plugin {
namespace {

/// A chunk has this for each rank, so that it and the library's own buffers stay in the caches. A large group's chunks
/// grow, since each takes more rounds.
constexpr std::int64_t chunk_bytes_per_rank = 256 << 10;
constexpr std::int64_t most_chunk_bytes = 16 << 20;
/// Within a host, from this for each rank, two steps with Tutti's arithmetic between them beat the library's reduction.
/// Between hosts the library may know better, or have a switch do the work.
constexpr std::size_t least_composed_bytes_per_rank = 64 << 10;

chunked::Library library_of(const Fabric& fabric, const BackendContext& context) {
  const std::size_t limit = context.spans_hosts ? SIZE_MAX : context.size * least_composed_bytes_per_rank;
  return {.chunk_bytes = std::min(context.size * chunk_bytes_per_rank, most_chunk_bytes),
          .reduces_in_place = true,
          .reduces = [&fabric, limit](DType dtype, ReduceOp op, std::size_t bytes) {
            return bytes < limit && fabric.reduces(dtype, op, bytes);
          }};
}

/// A fabric and all that it may use. The thread that connects shares it, and so may outlive the backend.
struct Channel {
  Channel(const Plugin& plugin, const BackendContext& context)
      : fabric(plugin.open(context.rank, context.size, context.lane)),
        calls(library_of(*fabric, context), context.rank, context.size) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() {
    if (failure) fabric->forsake();
    try {
      if (fabric->closes_slowly()) {
        start_thread("tutti-close", [last = fabric.get()] { delete last; }).detach();
        std::ignore = fabric.release();
      }
    } catch (const std::exception&) {  // It is closed here instead.
    }
  }

  std::unique_ptr<Fabric> fabric;
  chunked::ChunkedCalls calls;
  FlatTensors alias;
  std::exception_ptr connection_error;
  std::atomic<bool> has_tried_to_connect = false;
  std::optional<Error> failure;  // It may have come between launches, and then ends the next.
  Channel* older_orphan = nullptr;
  std::shared_ptr<Channel> self;  // Set if a step was under way when it was given up.
};

/// Keeps `channel` until the process ends, and within reach of a leak checker.
void keep_for_ever(const std::shared_ptr<Channel>& channel) noexcept {
  static std::atomic<Channel*> newest_orphan = nullptr;
  channel->self = channel;
  channel->older_orphan = newest_orphan.exchange(channel.get());
}

class FabricBackend final : public StagingBackend {
 public:
  FabricBackend(std::string name, const Plugin& plugin, const BackendContext& context)
      : name_(std::move(name)),
        has_peers_(context.size > 1),
        all_gather_(context.all_gather),
        channel_(std::make_shared<Channel>(plugin, context)) {}

  void launch(const Collective& call, Done done) override {
    steps_ = channel_->calls.steps_of(call, /*is_staged=*/true);
    done_ = std::move(done);
  }

  void launch_on_alias(const Collective& call, Done done) override {
    steps_ = channel_->calls.steps_of(call);
    channel_->alias = call.output.count() > 0 ? call.output : call.input;
    done_ = std::move(done);
  }

  bool poll() noexcept override {
    objection_ = channel_->fabric->objection_to_thread();
    if (channel_->failure && done_) {
      end(channel_->failure);
      return true;
    }
    if (objection_ != nullptr || channel_->failure) return false;
    try {
      return advance();
    } catch (...) {
      give_up(current_error());
      return true;
    }
  }

  void abort() noexcept override { give_up(aborted_); }

  [[nodiscard]] std::string stall_cause() const override { return objection_ != nullptr ? objection_ : ""; }

 private:
  bool advance() {
    if (!done_) {
      if (is_connected_) in_library(&Fabric::progress);
      return false;
    }
    if (has_peers_ && !is_connected_ && !try_to_connect()) return false;
    if (is_in_step_ && !in_library(&Fabric::test)) return false;
    is_in_step_ = false;
    if (const chunked::Step* step = steps_.next()) {
      is_in_step_ = true;
      in_library(&Fabric::start, *step);
    } else {
      end(std::nullopt);
    }
    return true;
  }

  /// The library's arithmetic runs on this thread, whose floating-point mode must not change a result.
  template <class Result, class... Arguments>
  Result in_library(Result (Fabric::*member)(Arguments...), const auto&... arguments) {
    const kernels::DefaultFloatMode mode;
    return (channel_->fabric.get()->*member)(arguments...);
  }

  bool try_to_connect() {
    if (all_gather_) {
      start_thread("tutti-connect", [channel = channel_, all_gather = std::exchange(all_gather_, nullptr)] {
        try {
          channel->fabric->connect(all_gather);
        } catch (...) {
          channel->connection_error = std::current_exception();
        }
        channel->has_tried_to_connect = true;
      }).detach();
    }
    if (!channel_->has_tried_to_connect) return false;
    if (channel_->connection_error) std::rethrow_exception(channel_->connection_error);
    return is_connected_ = true;
  }

  /// The error for the exception that is being handled. A library's own may be the effect of a peer's death.
  [[nodiscard]] Error current_error() const noexcept try {
    try {
      throw;
    } catch (const Error& error) {
      return error;
    } catch (const std::invalid_argument& error) {
      return {errc::invalid_argument, error.what()};
    } catch (const std::runtime_error& error) {
      return {errc::peer_lost, fmt::format("the {} backend failed: {}", name_, error.what())};
    }
  } catch (...) {
    return caught_error();
  }

  void give_up(const Error& why) noexcept {
    channel_->failure = why;
    if (std::exchange(is_in_step_, false)) keep_for_ever(channel_);
    if (done_) end(why);
  }

  void end(const std::optional<Error>& outcome) noexcept {
    steps_ = {};
    if (!channel_->self) channel_->alias.clear();
    std::exchange(done_, nullptr)(outcome);
  }

  const std::string name_;
  const bool has_peers_;
  const Error aborted_{errc::aborted, "the launch was aborted"};
  BlockingAllGather all_gather_;  // Until the thread that connects has started.
  const std::shared_ptr<Channel> channel_;
  bool is_connected_ = false;
  const char* objection_ = nullptr;

  Done done_;  // Set while a launch is under way.
  chunked::Steps steps_;
  bool is_in_step_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const std::string& name, const Plugin& plugin, const BackendContext& context) {
  return std::make_unique<FabricBackend>(name, plugin, context);
}

}  // namespace tutti::plugin
