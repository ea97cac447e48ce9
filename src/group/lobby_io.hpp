#pragma once

#include "group/admission.hpp"
#include "group/start_up.hpp"

namespace tutti::detail {

/// An admission's dealings with real joiners, through this process's lobby.
class LobbyIo final : public AdmissionIo {
 public:
  LobbyIo(Group group, std::shared_ptr<elastic::Lobby> lobby) noexcept
      : group_(std::move(group)), lobby_(std::move(lobby)) {}

  /// The grown world, once that stands.
  [[nodiscard]] const Group& grown() const noexcept { return grown_; }

  std::vector<elastic::Application> applications() override;
  bool await_arrival(Instant until) override { return lobby_->await_arrival(arrivals_, until); }
  elastic::Contact listen_as_root() override;
  void begin_start_up(const elastic::Plan& plan, const elastic::Contact& root) override;
  bool await_start_up(Duration limit) override;
  void cancel_start_up() noexcept override;
  void conclude(bool stands) noexcept override;

 private:
  [[nodiscard]] elastic::Invitation invitation_for(const elastic::Plan& plan, int process) const;
  void share_hooks() const noexcept;

  const Group group_;
  const std::shared_ptr<elastic::Lobby> lobby_;
  std::uint64_t arrivals_ = 0;
  std::vector<elastic::Application> reported_;

  // These are of the latest try.
  std::vector<elastic::Application> invited_;
  elastic::Contact root_;
  std::unique_ptr<net::Acceptor> acceptor_;  // The start-up's thread takes it.
  std::optional<StartUp> start_up_;
  Group grown_;
};

}  // namespace tutti::detail
