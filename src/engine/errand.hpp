#pragma once

#include <list>

#include "engine/communicator.hpp"

namespace tutti::runtime {

/// The engine's own calls within a group, on the native backend. They are covered by the deadlines of the user's
/// calls that they serve, and one that fails fails the group.
class Errands {
 public:
  /// Gets the finished call, and how many elements a receive got.
  using Then = std::function<void(const Call&, std::int64_t received)>;

  /// The errands of different lanes never match.
  enum class Lane : std::uint8_t { sequence, gpu, gpu_sequence, gpu_confirmation };

  Errands(Communicator& group, Lane lane) noexcept : group_(group), key_(2 * static_cast<std::uint64_t>(lane)) {}

  void barrier(Then then);
  void send(const Tensor& message, int rank, Then then = nullptr);
  void receive(const Tensor& buffer, int rank, Then then);
  void maximum(std::uint64_t value, std::function<void(std::uint64_t)> then);
  /// It may come at any point among the others.
  void all_gather(std::string_view bytes, std::function<void(std::vector<std::string>)> then);

  /// The ranks that the oldest errand is waiting for.
  [[nodiscard]] std::vector<int> laggards() const;

  /// The group has been retired: no `Then` will run.
  void cancel_all();

 private:
  struct Errand final : native::TransferListener {
    void on_event(native::Transfer& changed) override;

    Errands* owner = nullptr;
    std::list<Errand>::iterator self;
    Call call;
    Then then;
    native::Transfer* transfer = nullptr;
  };

  void start(Call call, Then then);
  void start(const Collective& collective, Then then);

  Communicator& group_;
  std::uint64_t key_;
  std::list<Errand> errands_;
};

}  // namespace tutti::runtime
